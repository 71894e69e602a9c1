"""Tests of fit, indices of fit and standard errors."""
