from .fitting import fit as fit
from .model import Model as Model
from .reading import read_model as read_model
from .result import SemFit as SemFit
