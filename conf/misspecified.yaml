# Power of the sign check against omitted residual edges and an extra factor
study: identifiability
seed: 2011
replicates: 2000
grid:
  - # The data have residual edges that the tested model leaves out.
    n: [9, 12]
    k: [2, 3]
    graph: empty
    true_graph: [empty, pairs, path]
    loadings: [simple, random]
    residual_correlation: [0.25, 0.45]
    N: [100, 200, 400, 800, 1600]
    method: [wald, exact]
  - # The data have a second factor.
    n: [9, 12]
    k: 1
    true_k: 2
    loadings: random
    N: [100, 200, 400, 800, 1600]
    method: [wald, exact]
  - # The data have a third factor.
    n: [9, 12]
    k: 2
    true_k: 3
    loadings: random
    N: [100, 200, 400, 800, 1600]
    method: [wald, exact]
