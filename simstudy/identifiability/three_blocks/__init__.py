"""Certifying a model from three blocks of variables, without the minor graph (docs/method.md).

If no residual edge joins two of the blocks, each has loadings of rank k, and every other variable is free of
one of them, the model is identified (after Anderson and Rubin, 1956).

- `splits` finds such blocks, and `canonical` tests one of them.
- `expected` tests one split, chosen by the loadings that the user expected.
- `thirds` tests many splits. With `focused`, it makes the method `blocks`.
"""
