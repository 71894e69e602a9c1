# What assuming symmetry, or independent labels, costs when classifying skewed data
study: classification
seed: 2011
replicates: 100
grid:
  - family: [skew_normal, skew_t]
    skewness: [0, 5]
    separation: 4
    N: 500
    method: [kmeans, normal, t, skew_normal, skew_t, bic]
  - family: skew_t
    skewness: [0, 5]
    separation: 4
    N: 500
    persistence: [0, 0.8]
    method: [kmeans, normal, skew_t, normal_markov, skew_t_markov]
