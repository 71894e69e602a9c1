"""The tests of whether a block of Σ has rank k, one module for each method."""
