"""`check` (docs/check.md): from a user's options to a printed verdict.

- `verdict` has the function `check`. It turns its `options` into a `model`, runs `all_tests` on the data,
  and asks `algebraic` to decide the model where they give no certificate.
- `findings` lists the fields of the `result`. `explain`, `explain_proof` and `plots` present them.
- `for_fits` is the shorter check that `fit factor` reports.
"""
