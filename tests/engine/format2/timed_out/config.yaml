study: ../frozen.py
seed: 2011
replicates: 12
timeout: 0.3
grid:
  N: [5, 9]
  method: [mean, first]
