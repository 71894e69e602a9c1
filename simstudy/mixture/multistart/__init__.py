"""Plain maximum likelihood with free covariances, from many starts."""
