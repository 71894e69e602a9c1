"""What the result of every check and fit offers: text, tables for a notebook, JSON and a figure."""

import math
import sys
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from simstudy.data.display import aligned
from simstudy.errors import ConvergenceWarning

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Table:
    """A table within a printed result."""

    title: str
    frame: pd.DataFrame
    number_format: str = ".4g"
    index: bool = True

    def __str__(self) -> str:
        text = aligned(self.frame, self.number_format, index=self.index)
        return f"{self.title}\n{text}" if self.title else text

    def html(self) -> str:
        number = f"{{:{self.number_format}}}".format
        table = self.frame.to_html(index=self.index, float_format=number, na_rep="", border=0)
        return f"<p><b>{escape(self.title)}</b></p>{table}" if self.title else table


class Result(ABC):
    """The result of a check or a fit.

    A subclass is a frozen dataclass with `eq=False, repr=False`. Besides the methods below, it has

    - `variables`: the names of the variables that were analysed;
    - `n_obs`: the number of observations;
    - `loglik` and `converged`, if it is a fit that has them.
    """

    @abstractmethod
    def sections(self) -> Iterable[str | Table]:
        """The paragraphs and tables that the command prints, in order."""

    @abstractmethod
    def contents(self) -> Mapping[str, Any]:
        """What `to_dict` gives, while it may still hold arrays and DataFrames."""

    @abstractmethod
    def table(self) -> pd.DataFrame:
        """The main table, with labelled rows and columns."""

    @abstractmethod
    def plot(self) -> "Figure":
        """The figure that the command saves with `--plot`."""

    def to_dict(self) -> dict[str, Any]:
        """The result as the command prints it with `--json`."""
        return jsonable(self.contents())

    def __repr__(self) -> str:
        return "\n\n".join(str(section) for section in self.sections() if section)

    def _repr_html_(self) -> str:
        return "\n".join(
            section.html() if isinstance(section, Table) else _paragraph(section)
            for section in self.sections()
            if section
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.to_dict() == other.to_dict()


def _paragraph(text: str) -> str:
    return f'<p style="white-space: pre-wrap">{escape(text)}</p>'


def jsonable(value: Any) -> Any:
    """Make a value strict JSON: arrays become lists, tables lists of rows, and NaN or infinity None.

    >>> jsonable({"estimates": pd.Series([0.5, math.nan])})
    {'estimates': [0.5, None]}
    """
    if isinstance(value, pd.DataFrame):
        return jsonable(value.to_dict("records"))
    if hasattr(value, "tolist"):
        return jsonable(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if value is pd.NA or (isinstance(value, float) and not math.isfinite(value)):
        return None
    return value


def warn_unconverged(message: str) -> None:
    """Warn that a fit did not converge, at the line of the user's program that asked for the fit."""
    package, frame, level = Path(__file__).parent, sys._getframe(), 1
    while frame.f_back and Path(frame.f_code.co_filename).is_relative_to(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ConvergenceWarning, stacklevel=level)
