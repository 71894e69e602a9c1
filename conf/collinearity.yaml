# Least squares against selection and shrinkage, when the predictors are correlated
study: collinearity
seed: 2011
replicates: 300
grid:
  structure: [equicorrelated, autoregressive, factor]
  correlation: 0.9
  p: 12
  sparsity: 0.6
  snr: [1, 4]
  N: [40, 160]
  method: [ols, vif, pcr, ridge, lasso, forward, backward]
