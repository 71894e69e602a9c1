"""Linear regression under collinearity: least squares, its diagnostics, selection and shrinkage."""

from simstudy.regression.diagnostics import Diagnostics
from simstudy.regression.fitting import fit
from simstudy.regression.methods import METHODS
from simstudy.regression.result import Regression

__all__ = ["METHODS", "Diagnostics", "Regression", "fit"]
