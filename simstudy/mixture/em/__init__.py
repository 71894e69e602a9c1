"""The EM algorithm for every family and covariance structure, in compiled kernels."""
