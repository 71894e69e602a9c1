"""Suiting a model and its estimator to the data."""

from collections.abc import Sequence

from simstudy.factor.inference.choices import default_method, is_definite
from simstudy.moments import Moments
from simstudy.sem.model import Model


def suited(model: Model, samples: Sequence[Moments], method: str = "auto") -> tuple[Model, str]:
    """The model as these groups' data let it be fitted, and the estimator for `auto`.

    Only ML on continuous rows fits means. Elsewhere, intercepts that bear on nothing else are left out.
    """
    has_means = all(moments.values is not None and moments.kind != "latent" for moments in samples)
    if method == "auto":
        needs_ml = model.restricts_means and has_means and all(map(is_definite, samples))
        method = "ml" if needs_ml else default_method(samples)
    if not model.restricts_means and not (has_means and method == "ml"):
        model = model.without_means()
    return model, method
