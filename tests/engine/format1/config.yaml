study: pinned
seed: 2011
replicates: 9
grid:
  N: [2, 3]
  rate: [0.5]
  shape: [band]
  cut: [1.0, 1.5]
