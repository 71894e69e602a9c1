study: ../frozen.py
seed: 2011
replicates: 30
grid:
  N: [5, 9]
  method: [mean, first]
