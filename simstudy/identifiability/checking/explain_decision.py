"""The part of a printed check that shows a model not to be identified: the witness, and the repair."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from simstudy.errors import counted, listing
from simstudy.identifiability.checking.wording import pair_list, wrapped
from simstudy.result import Table

if TYPE_CHECKING:
    from simstudy.identifiability.checking.result import Check

_MOST_PARAMETERS = 12


def sections(check: Check) -> Iterator[str | Table]:
    if check.undetermined:
        also = "" if check.model.written else ", and with them the loadings"
        others = "" if check.decision.answer == "infinite" else " Other solutions may differ in more."
        yield wrapped(f"Not determined: {listing(check.undetermined, 40)}{also}.{others}")
    if check.witness:
        made_up = ", though not those of these data" if check.sample else ""
        means = " and means" if check.model.written and check.model.written.restricts_means else ""
        what = "some of what" if len(check.undetermined) > _MOST_PARAMETERS else "what"
        title = wrapped(
            f"For example, these two solutions give the same covariances{means}{made_up}. Here is {what} "
            "differs:"
        )
        yield Table(title, check.differences(_MOST_PARAMETERS), "z.4g")
    if check.repair:
        yield wrapped(_repair(check.repair))


def _repair(repair: dict[str, Any]) -> str:
    edges, count, factors = repair["drop_edges"], repair["add_variables"], repair["add_to"]
    if edges:
        change = (
            f"drop the residual {'covariance' if len(edges) == 1 else 'covariances'} {pair_list(edges, 40)}"
        )
    elif factors:
        indicators = (f"{counted(factors.count(f), 'indicator')} of {f}" for f in dict.fromkeys(factors))
        change = f"add {listing(indicators)}, with uncorrelated residuals"
    else:
        change = f"add {counted(count, 'variable')}, with loadings on every factor and uncorrelated residuals"
    smaller = ", though a smaller change may be too" if len(edges) + count > 1 else ""
    return f"Repair: {change}. That is sufficient{smaller}."
