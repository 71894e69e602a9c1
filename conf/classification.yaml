# What assuming symmetry, or independent labels, costs when classifying skewed data
study: classification
seed: 2011
replicates: 100
grid:
  family: [skew_normal, skew_t]
  skewness: [0, 5]
  separation: 3
  N: 500
  persistence: [0, 0.8]
  method: [kmeans, normal, t, skew_normal, skew_t, bic, normal_markov, skew_t_markov]
