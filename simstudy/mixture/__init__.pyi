from .classification import Classification as Classification
from .families import FAMILIES as FAMILIES
from .fitting import fit as fit
from .model import Mixture as Mixture
from .result import MixtureFit as MixtureFit
