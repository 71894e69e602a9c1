# Size under heavy tails and skewness: the normal-theory tests lose it, and the robust ones hold it
study: identifiability
seed: 2011
replicates: 2000
grid:
  n: 8
  k: [1, 2]
  loadings: [simple, two_indicators]  # the second is not identifiable, so it gives the size
  distribution: [normal, t, skew_normal, skew_t, skew_slash, skew_cn]
  N: [100, 200, 500, 1000]
  method: [wald, exact, pooled, robust, focused_robust]
  criterion: [closure, fill]
