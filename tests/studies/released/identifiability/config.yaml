study: identifiability
seed: 2011
replicates: 10
grid:
- n: [6]
  k: [1]
  graph: [random]
  loadings: [simple]
  strength: [0.7]
  residual_correlation: [0.25]
  distribution: [normal]
  N: [40]
  method: [wald, pooled]
  criterion: [cover]
  alpha: [0.05]
- k: [1]
  graph: [empty]
  loadings:
  - kind: matrix
    matrix:
    - [0.7]
    - [0.6]
    - [0.5]
    - [0.6]
  strength: [0.5, 0.7]
  residual_correlation: [0.25]
  distribution: [normal]
  N: [40]
  method: [wald]
  criterion: [cover]
  alpha: [0.05]
