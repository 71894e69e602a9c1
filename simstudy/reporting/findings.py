"""What a measure shows, in a sentence or two."""

from collections.abc import Mapping

import numpy as np

from simstudy.errors import counted
from simstudy.reporting import ranking, tables
from simstudy.reporting.labels import quoted
from simstudy.reporting.view import View


def findings(found: Mapping[str, View]) -> dict[str, str]:
    """Each measure's finding. A power gets a caution where it was bought by missing a level."""
    sentences = {name: finding(view) for name, view in found.items()}
    for name, view in found.items():
        levels = [other for other in found.values() if other.is_level and other is not view]
        for level in levels if view.is_power else []:
            if arms := list(ranking.disqualified(view, [level])):
                whose = f" of {quoted(arms)}" if any(arms) else ""
                fault = "too large" if level.is_size or level.fault == "high" else "out of bounds"
                sentences[name] += (
                    f" The {level.title}{whose} is {fault} in some cells, which flatters the power."
                )
    return sentences


def finding(view: View) -> str:
    """Whether the nominal value is met or, if there is none, how the arms rank. Then the worst cell."""
    if len(view.lines) == 1:
        verdict = (
            f" That {'misses' if view.off[0] else 'agrees with'} its nominal value ({tables.aim(view)})."
        )
        return f"{tables.value(view, 0)}.{verdict if view.nominal is not None else ''}"
    if view.nominal is None and view.lines["estimate"].nunique() == 1:
        return f"It is {view.lines['estimate'][0]:z.4g} in every cell, for every method that has it."
    first = _ranking(view) if view.nominal is None else _verdict(view)
    return f"{first} {_extremes(view)}".strip()


def _verdict(view: View) -> str:
    values = counted(len(view.lines), "value")
    if not view.off.any():
        return (
            f"None of its {values} misses the nominal one ({tables.aim(view)}) by more than chance explains."
        )
    arms = view.arm[view.off].unique()
    whose = f", under {quoted(arms)}" if len(arms) < view.arm.nunique() else ""
    return f"It misses its nominal value ({tables.aim(view)}) in {view.off.sum():,} of {values}{whose}."


def _ranking(view: View) -> str:
    """Arms are compared only on the cells that all of them have, and at one α."""
    few = view.comparable(most=len(view.lines))[0].shared()
    if min(few.cell_count, few.arm.nunique()) < 2:
        return ""
    found = tables.arm_means(view)
    means, errors = found["estimate"], found["mcse"]
    where = f"Averaged over the {counted(few.lines['cell_id'].nunique(), 'cell')} that the methods share"
    where += "".join(f" at {name}={few.lines[name][0]}" for name in view.methods if name not in few.methods)
    if means.nunique() < 2:
        return f"{where}, it is {means.iloc[0]:z.3g} for every method."
    high, low = (
        f"“{arm}”, {tables.with_error(means[arm], errors[arm])}" for arm in (means.idxmax(), means.idxmin())
    )
    return f"{where}, it is highest for {high}, and lowest for {low}."


def _extremes(view: View) -> str:
    """The value that is furthest from its target. Without one, the worst is merely the hardest cell's."""
    estimates = view.lines["estimate"]
    if estimates.nunique() == 1:
        return f"Every value is {estimates[0]:z.4g}."
    if view.nominal is None:
        style = ".3f" if view.measure["is_rate"] else "z.3g"
        return f"It ranges from {estimates.min():{style}} to {estimates.max():{style}}."
    worst, beside = view.worst, "" if np.ptp(view.nominal) == 0 else ", beside its nominal one,"
    return f"The worst value{beside} is {tables.value(view, worst)}, for {tables.place(view, worst, ' at ')}."
