"""Factor models and principal components. Names load on first use, so that `populations` imports quickly."""

from simstudy.lazy import exports

_HOMES = {
    "fit": ".workflow.fit_factor",
    "FactorFit": "model",
    "Comparison": "comparison",
    "fit_test": "goodness",
    "FitTest": "goodness",
    "read_model": "syntax",
    "Model": "syntax",
    "pca": "principal",
    "Components": "principal",
    "parallel_analysis": "horn",
    "principal_axes": "components",
}
__all__ = list(_HOMES)
__getattr__, __dir__ = exports(__name__, _HOMES)
