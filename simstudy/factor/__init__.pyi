from .comparison import Comparison as Comparison
from .components import principal_axes as principal_axes
from .fitting import fit as fit
from .inference.assessment import FitTest as FitTest
from .inference.goodness import fit_test as fit_test
from .principal_components import Components as Components
from .principal_components import pca as pca
from .result import FactorFit as FactorFit
