"""Reading the rows that a user wants scored by a fitted model."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from simstudy.data.codes import blanked, declared
from simstudy.data.frames import as_floats, as_frame, is_array, row_labels
from simstudy.data.names import positions
from simstudy.errors import InputError, counted


@dataclass(frozen=True)
class NewRows:
    """What a fit remembers of its data: its `variables`, its codes `na`, and whether it had names."""

    variables: Sequence[str]
    na: Any
    named: bool

    def read(self, data: Any) -> tuple[np.ndarray, pd.Index]:
        """The values (N, n), with NaN for missing, and the rows' labels. No row is dropped.

        Columns are found by name. An array for a fit to named columns holds just the variables, in order.
        """
        frame, n = as_frame(data), len(self.variables)
        if is_array(data) and (self.named or not {*self.variables} <= {*frame}):
            if frame.shape[1] != n:
                raise InputError(
                    f"the fit has {counted(n, 'variable')}, but the array has {frame.shape[1]:,}"
                )
            frame = frame.set_axis(list(self.variables), axis="columns")
        labels = row_labels(frame)
        values = as_floats(self._blanked(frame).iloc[:, positions(self.variables, list(frame))], labels)
        if np.isinf(values).any():
            raise InputError(f"row {labels[np.isinf(values).any(axis=1).argmax()]} has an infinite value")
        return values, labels

    def _blanked(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Apply the fit's codes, but for those of columns that the new rows lack."""
        for columns, code in declared(self.na):
            with suppress(InputError):
                frame = blanked(frame, [f"{columns}={code}"])
        return frame
