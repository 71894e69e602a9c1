# How well factor estimators recover the model, and the bias from ignoring correlated residuals
study: recovery
seed: 2011
replicates: 400
grid:
  n: 12
  k: 2
  graph: [empty, pairs, {kind: band, width: 2}]
  N: [100, 400, 1600]
  method: [ml, ml_no_edges, uls, gls, principal_axis, closed_form, pca]
