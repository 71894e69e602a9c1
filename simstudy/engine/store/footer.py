"""What a file of rows holds, as its footer lists it. The lists are arrays, so that many are quick to read."""

import zlib
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from simstudy.engine.store.columns import Types
from simstudy.engine.store.schema import Group, Seconds, Span

_WHOLE, _REAL = np.dtype("<i8"), np.dtype("<f8")


class Footer(NamedTuple):
    """What a file holds. In the arrays, a cell and an arm are positions in `cells` and `arms`.

    Attributes:
        spans: (s, 5): the cell, arm, start, stop and failures of each span, in the order of the rows.
        seconds: (t, 5): the cell, arm and `Seconds` of each group that was timed.
        results: The type of each result that has a value in the file.
        widths: The mean bytes that a row takes in memory, for each column of text or lists.
        timeout: In a file of timed-out rows, the seconds that they were allowed.
    """

    cells: list[str]
    arms: list[str]
    spans: np.ndarray
    seconds: np.ndarray
    results: Types
    widths: dict[str, float]
    timeout: float | None

    @classmethod
    def of(
        cls,
        spans: Sequence[Sequence[Any]],
        seconds: Mapping[Group, Seconds],
        results: Types,
        widths: dict[str, float],
        timeout: float | None,
    ) -> "Footer":
        """Make a footer from the cell_id, arm_id, start, stop and failures of each span."""
        cells: dict[str, int] = {}
        arms: dict[str, int] = {}

        def numbered(rows: Sequence[Sequence[Any]], dtype: np.dtype) -> np.ndarray:
            coded = [
                (cells.setdefault(cell_id, len(cells)), arms.setdefault(arm_id, len(arms)), *numbers)
                for cell_id, arm_id, *numbers in rows
            ]
            return np.array(coded, dtype).reshape(len(rows), 5)

        timed = [(*group, *sums) for group, sums in seconds.items()]
        arrays = numbered(spans, _WHOLE), numbered(timed, _REAL)
        return cls(list(cells), list(arms), *arrays, results, widths, timeout)

    @classmethod
    def from_json(cls, text: Mapping[str, Any]) -> "Footer":
        """Read a footer of either format. A damaged one raises whatever error decoding it meets."""
        if "cells" not in text:  # format 1
            return cls.of(text["spans"], {}, {}, {}, None)
        footer = cls(**{name: text[name] for name in cls._fields})
        limits = len(footer.cells), len(footer.arms)
        return footer._replace(
            spans=_unpacked(text["spans"], _WHOLE, limits), seconds=_unpacked(text["seconds"], _REAL, limits)
        )

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"spans": _packed(self.spans), "seconds": _packed(self.seconds)}

    @property
    def rows(self) -> int:
        return int((self.spans[:, 3] - self.spans[:, 2]).sum())

    def listed_spans(self) -> list[tuple[Span, int]]:
        """Each span, with its number of failures."""
        return [
            (Span((self.cells[cell], self.arms[arm]), start, stop), failed)
            for cell, arm, start, stop, failed in self.spans.tolist()
        ]

    def listed_seconds(self) -> dict[Group, Seconds]:
        return {
            (self.cells[int(cell)], self.arms[int(arm)]): (int(count), total, squares)
            for cell, arm, count, total, squares in self.seconds.tolist()
        }


def _packed(array: np.ndarray) -> str:
    return b64encode(zlib.compress(array.tobytes(), 1)).decode()


def _unpacked(text: str, dtype: np.dtype, limits: tuple[int, int]) -> np.ndarray:
    array = np.frombuffer(zlib.decompress(b64decode(text)), dtype).reshape(-1, 5)
    if len(array) and not ((array[:, :2] >= 0) & (array[:, :2] < limits)).all():
        raise ValueError("there is no such cell or arm")
    return array
