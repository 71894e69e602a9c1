"""What a measure shows, in a sentence or two."""

from collections.abc import Iterable, Mapping

import numpy as np

from simstudy.errors import listing
from simstudy.reporting import tables
from simstudy.reporting.labels import counted
from simstudy.reporting.view import View


def findings(found: Mapping[str, View]) -> dict[str, str]:
    """Each measure's finding. Power gets a caution where it was bought with too large a size."""
    sentences = {name: finding(view) for name, view in found.items()}
    if "power" in found and "size" in found and found["size"].off.any():
        arms = quoted(found["size"].arm[found["size"].off].unique())
        whose = f" of {arms}" if (found["size"].arm != "").any() else ""
        sentences["power"] += f" The size{whose} is too large in some cells, which flatters the power."
    return sentences


def quoted(arms: Iterable[str]) -> str:
    """Some arms' names, each in quotation marks, since a name may hold commas."""
    return listing([f"“{arm}”" for arm in arms], 6)


def finding(view: View) -> str:
    """Whether the nominal value is met or, if there is none, how the arms rank. Then the worst cell."""
    if len(view.lines) == 1:
        verdict = (
            f" That {'misses' if view.off[0] else 'agrees with'} its nominal value ({tables.aim(view)})."
        )
        return f"{tables.value(view, 0)}.{verdict if view.nominal is not None else ''}"
    if view.nominal is None and view.lines["estimate"].nunique() == 1:
        return f"It is {view.lines['estimate'][0]:z.4g} in every cell, for every arm that has it."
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
    means = few.lines["estimate"].groupby(few.arm, sort=False).mean()
    errors = few.errors_of_means(few.methods).set_axis(means.index)
    where = f"Averaged over the {counted(few.lines['cell_id'].nunique(), 'cell')} that the arms share"
    where += "".join(f" at {name}={few.lines[name][0]}" for name in view.methods if name not in few.methods)
    if means.nunique() < 2:
        return f"{where}, it is {means.iloc[0]:z.3g} for every arm."
    high, low = (
        f"“{arm}”, {tables.with_error(means[arm], errors[arm])}" for arm in (means.idxmax(), means.idxmin())
    )
    return f"{where}, it is highest for {high}, and lowest for {low}."


def _extremes(view: View) -> str:
    def described(line: int) -> str:
        return f"{tables.value(view, line)}, for {tables.place(view, line, ' at ')}"

    if view.lines["estimate"].nunique() == 1:
        return f"Every value is {view.lines['estimate'][0]:z.4g}."
    if view.is_power:  # its lowest value is merely that of the hardest cell
        return f"It ranges from {view.lines['estimate'].min():.3f} to {view.lines['estimate'].max():.3f}."
    if view.fault:
        beside = "" if view.nominal is None or np.ptp(view.nominal) == 0 else ", beside its nominal one,"
        return f"The worst value{beside} is {described(view.badness.idxmax())}."
    lowest, highest = described(view.badness.idxmin()), described(view.badness.idxmax())
    return f"The lowest value is {lowest}. The highest is {highest}."
