study: ../versioned.py
seed: 2011
replicates: 10
grid:
  N: [2, 3]
