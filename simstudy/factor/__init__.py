"""Factor models and principal components. Names load on first use, so that `populations` imports quickly."""

from simstudy.lazy import exports

_HOMES = {
    "fit": "fitting",
    "FactorFit": "result",
    "Comparison": "comparison",
    "fit_test": "inference.goodness",
    "FitTest": "inference.goodness",
    "read_model": ".sem.syntax",
    "Model": ".sem.syntax",
    "pca": "principal",
    "Components": "principal",
    "parallel_analysis": "horn",
    "principal_axes": "components",
}
__all__ = list(_HOMES)
__getattr__, __dir__ = exports(__name__, _HOMES)
