"""The words of a check on a model whose identification we can decide, but cannot test from data."""

from __future__ import annotations

from typing import TYPE_CHECKING

from simstudy.errors import counted, listing
from simstudy.sem.model import Model

if TYPE_CHECKING:
    from simstudy.identifiability.checking.result import Check


def headline(check: Check) -> str:
    """For data, and a model that is identified for almost all values."""
    if check.misfit:
        return "IDENTIFIED FOR ALMOST ALL VALUES, BUT THE MODEL DOES NOT FIT."
    if check.local_rank and check.local_rank.undetermined:
        return "IDENTIFIED FOR ALMOST ALL VALUES, BUT NOT AT THESE ESTIMATES."
    return "IDENTIFIED FOR ALMOST ALL VALUES; NOT TESTED FROM THESE DATA."


def counts(model: Model) -> str:
    """The count of moments and parameters, and any notes on how the model was read."""
    moments, parameters = counted(model.df + model.n_parameters, "moment"), model.n_parameters
    return " ".join(
        [f"It has {moments} and {counted(parameters, 'free parameter')}: df = {model.df:,}.", *model.notes]
    )


def no_test(check: Check) -> str:
    """That there is no test, and what the rank at the estimates shows in its place."""
    text = "For this kind of model, we have no test from data that the true values are no exception."
    if check.sample is None:
        return text
    if check.local_rank is None:
        return f"{text} No fit was reached, so nothing is known at the estimates either."
    if undetermined := check.local_rank.undetermined:
        return f"{text} The estimates are an exception: other values of {listing(undetermined)} fit as well."
    return f"{text} No other solution lies near the estimates, though one may near the true values."
