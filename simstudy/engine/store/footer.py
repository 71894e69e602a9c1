"""What a file of rows holds, as its footer lists it. The lists are arrays, so that many are quick to read."""

import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from simstudy.engine.spans import Group, Seconds
from simstudy.engine.store.columns import Types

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
        seconds: Mapping[Group, Seconds] | None = None,
        results: Types | None = None,
        timeout: float | None = None,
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

        timed = [(*group, *sums) for group, sums in (seconds or {}).items()]
        arrays = numbered(spans, _WHOLE), numbered(timed, _REAL)
        return cls(list(cells), list(arms), *arrays, results or {}, {}, timeout)

    @classmethod
    def from_json(cls, text: Mapping[str, Any]) -> "Footer":
        """Read a footer of either format. A damaged one raises whatever error decoding it meets."""
        if "cells" not in text:  # format 1
            return cls.of(text["spans"])
        footer = cls(**{name: text[name] for name in cls._fields})
        limits = len(footer.cells), len(footer.arms)
        return footer._replace(
            spans=_unpacked(text["spans"], _WHOLE, limits), seconds=_unpacked(text["seconds"], _REAL, limits)
        )

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"spans": _packed(self.spans), "seconds": _packed(self.seconds)}

    @property
    def lengths(self) -> np.ndarray:
        return self.spans[:, 3] - self.spans[:, 2]

    def groups(self, listed: np.ndarray) -> Iterator[Group]:
        """The group of each row of `spans` or of `seconds`."""
        cell, arm = listed[:, :2].T.astype(np.int64).tolist()
        return zip(map(self.cells.__getitem__, cell), map(self.arms.__getitem__, arm), strict=True)


def _packed(array: np.ndarray) -> str:
    return b64encode(zlib.compress(array.tobytes(), 1)).decode()


def _unpacked(text: str, dtype: np.dtype, limits: tuple[int, int]) -> np.ndarray:
    array = np.frombuffer(zlib.decompress(b64decode(text)), dtype).reshape(-1, 5)
    if len(array) and not ((array[:, :2] >= 0) & (array[:, :2] < limits)).all():
        raise ValueError("there is no such cell or arm")
    return array
