"""Factor models and principal components. Names load on first use, so that `populations` imports quickly."""

import lazy_loader

# The public names are listed in `__init__.pyi`, where editors can see them too.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
