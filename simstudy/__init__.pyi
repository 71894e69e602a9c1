from . import axes as axes
from . import factor as factor
from . import identifiability as identifiability
from . import measures as measures
from . import mixture as mixture
from . import regression as regression
from . import sem as sem
from .api.dry_run import dry_run as dry_run
from .api.plan import plan as plan
from .api.replay import replay as replay
from .api.report import report as report
from .api.run import run as run
from .api.status import status as status
from .api.summarize import summarize as summarize
from .errors import ConvergenceWarning as ConvergenceWarning
from .errors import InputError as InputError
from .studies._extension import extend as extend
from .summary.run import Run as Run
from .summary.run import load as load
from .userstudy.r.method import r_method as r_method

__version__: str
