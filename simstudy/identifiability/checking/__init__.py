"""`check` (docs/check.md): from a user's options to a printed verdict.

- `check` has the function. It turns its `options` into a `model`, runs `all_tests` on the data, and asks
  `generic` to decide the model where they give no certificate.
- `result` is what it returns. The `explain` modules and `plots` present that.
- `for_fits` is the shorter check that `fit factor` reports.
"""
