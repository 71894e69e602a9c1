"""Structural equation models in lavaan's syntax (docs/sem.md).

- `reading` turns the syntax into a `model`, with lavaan's `defaults`. `confirmatory` is its special case.
- `estimation` finds a minimum, from `starts` and other `scales`, by `newton` with a `layout`'s `derivatives`.
  `solution` runs it on any kind of data.
- `fitting` has `fit`. Its `result` holds the table of `parameters`, and prints its `text`.
- `population` and `batch` serve the study `sem`.
"""

import lazy_loader

# The public names are listed in `__init__.pyi`, where editors can see them too.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
