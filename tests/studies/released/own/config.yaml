study: /project/own.py
seed: 2011
replicates: 10
grid:
  N: [4, 8]
  shift: [0.5]
  method: [mean, first]
