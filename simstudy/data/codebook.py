"""What an SPSS or Stata file says of its columns: labels of values, levels of measurement, and weights."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from simstudy.data.codes import all_are_real, question_about
from simstudy.errors import InputError, listing, option

Labels = dict[float, str]
_ATTRIBUTE = "simstudy_codebook"
_NONRESPONSE = re.compile(
    r"(?i)\W*(-?\d+\W+)?((i )?(do not|don\W?t) know|(i )?(prefer|rather) not\b.*|refus\w*|declined( to .*)?"
    r"|no (answer|response|reply)|not (applicable|answered|asked|ascertained|stated)"
    r"|does not apply|inapplicable|(system[- ]?)?missing( \w+)?|skipped"
    r"|can\W?t (say|choose)|dk|n/?a|nap|iap|dk\W+(na|ref\w*))\W*"
)
# These also end scales, as in "Improved, Unchanged, Declined" and "Does not apply" to "Fully applies".
_MAY_END_A_SCALE = re.compile(r"(?i)declined\W*$|not appl|missing \w|skipped")


@dataclass(frozen=True)
class Codebook:
    """`labels` pairs each column's codes with their labels. A measure is nominal, ordinal or scale."""

    labels: dict[str, list[tuple[float, str]]] = field(default_factory=dict)
    measures: dict[str, str] = field(default_factory=dict)
    weights: str | None = None

    def attach(self, frame: pd.DataFrame) -> None:
        """Keep the codebook with the table. It goes as text, since pandas copies attributes at each step."""
        frame.attrs[_ATTRIBUTE] = json.dumps(asdict(self))

    def labels_of(self, name: str) -> Labels:
        return dict(self.labels.get(name, []))

    def nonresponse(self, name: str) -> Labels:
        """The column's codes whose labels say that there was no answer."""
        return {code: label for code, label in self.labels_of(name).items() if _NONRESPONSE.fullmatch(label)}

    def without_nonresponse(
        self, values: np.ndarray, names: Sequence[str], na: Any
    ) -> tuple[np.ndarray, list[str]]:
        """Make values (N, n) missing where their labels say so, with notes. Ask where labels leave doubt."""
        if not self.labels or all_are_real(na):
            return values, []
        values = values.copy()
        blanked: dict[str, list[str]] = {}
        doubtful: dict[tuple[float, str], list[str]] = {}
        for name, column in zip(names, values.T, strict=True):
            labels, nonresponse = self.labels_of(name), self.nonresponse(name)
            seen = np.unique(column[~np.isnan(column)]).tolist() if labels else []
            answers = sorted({*seen, *labels}.difference(nonresponse))
            for code in sorted(labels.keys() & seen):
                if code in nonresponse and not _may_be_an_answer(code, labels[code], answers):
                    column[column == code] = np.nan
                    blanked.setdefault(f"{code:g} ({labels[code]!r})", []).append(name)
                elif code in nonresponse or code in _set_apart(answers, labels):
                    doubtful.setdefault((code, labels[code]), []).append(name)
        if doubtful:
            raise question_about(doubtful, na)
        return values, [f"Read {code} as missing in {listing(where, 6)}." for code, where in blanked.items()]

    def nominal_notes(self, chosen: pd.DataFrame, *, named: bool) -> list[str]:
        """Ask about unordered categories among columns that are used as numbers, or note them if `named`.

        SPSS calls any column with few values nominal. Labels that several columns share are a rating scale's.
        """
        if not self.labels:
            return []
        shared = Counter(str(labels) for labels in self.labels.values())
        nominal = [
            name
            for name in chosen
            if self.measures.get(name) == "nominal"
            and shared[str(self.labels.get(name))] == 1
            and len({*chosen[name].dropna()}.difference(self.nonresponse(name))) > 2
        ]
        if nominal and not named:
            raise InputError(
                f"the file declares {listing(map(repr, nominal))} as nominal, so the codes may have no "
                f"order. Leave it out with {option('exclude', nominal[0])}, or name the variables in "
                f"{option('columns')}."
            )
        return [
            f"The file declares {name!r} as nominal, but its codes are used as numbers." for name in nominal
        ]


def codebook(frame: pd.DataFrame) -> Codebook:
    """The codebook of the file that the table was read from. It is empty for other tables."""
    return _parsed(frame.attrs.get(_ATTRIBUTE, "{}"))


@lru_cache(maxsize=2)
def _parsed(text: str) -> Codebook:
    return Codebook(**json.loads(text))


def _may_be_an_answer(code: float, label: str, answers: list[float]) -> bool:
    """Whether a code could be a step of the scale, as "Don't know" is between "Disagree" and "Agree"."""
    neighbours = (code - 1 in answers) + (code + 1 in answers)
    return neighbours == 2 or (neighbours == 1 and bool(_MAY_END_A_SCALE.search(label)))


def _set_apart(values: list[float], labels: Labels) -> list[float]:
    """The labelled codes at either end of the ascending `values` that a gap divides from the scale.

    A label that repeats its code, such as "95 or older", marks a real value.
    """
    if len(values) < 3:
        return []
    steps = np.diff(values)
    usual = np.quantile(steps, 0.5, method="lower")
    apart = []
    for cut in np.flatnonzero(steps > 1.5 * usual) + 1:
        end, scale = sorted([values[:cut], values[cut:]], key=len)
        if steps[cut - 1] > (scale[-1] - scale[0]) / 10 and all(code in labels for code in end):
            apart += [code for code in end if not re.search(rf"\b{code:g}(\+| or | and )", labels[code])]
    return apart
