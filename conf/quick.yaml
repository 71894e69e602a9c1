# A small identifiability study, to try things out
study: identifiability
seed: 2011
replicates: 1000
grid:
  n: 8
  k: 2
  graph: pairs
  loadings: [simple, two_indicators]
  N: [70, 140]
  method: [wald, pooled, focused]
  criterion: [cover, closure, fill]
