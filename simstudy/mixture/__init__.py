"""Finite mixtures of skewed, heavy-tailed laws, with labels that are independent or follow a Markov chain.

Names load on first use, so that sampling needs neither the compiler nor pandas.
"""

import lazy_loader

# The public names are listed in `__init__.pyi`, where editors can see them too.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
