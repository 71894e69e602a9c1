"""Monte Carlo simulation studies: design, run, measure, report.

Names load on first use, so that the command line starts quickly.
"""

import lazy_loader

__version__ = "0.4.0"

# The public names are listed in `__init__.pyi`, where editors can see them too.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
