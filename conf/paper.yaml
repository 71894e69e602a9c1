# Power and size of the identifiability check: the paper's procedure beside ours
study: identifiability
seed: 2011
replicates: 1000
grid:
  n: [9, 12]
  k: [1, 2, 3]
  graph: [empty, path]
  loadings: [simple, zero_row, two_indicators]  # the last two make null cells
  strength: [0.5, 0.7]
  N: [20, 30, 45, 70, 100, 150, 230, 350, 530, 800]
  alpha: [0.01, 0.05]
  method: [wald, pooled, focused]
  criterion: [cover, fill]
