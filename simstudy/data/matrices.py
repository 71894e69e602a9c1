"""Covariance and correlation matrices as users hold them: whole or as a triangle, labelled or not."""

import numpy as np
import pandas as pd

from simstudy.data.frames import has_labels, is_identifier
from simstudy.data.names import default_names
from simstudy.errors import InputError

ASYMMETRY = 1e-6  # on the scale of correlations: enough for single precision, too little for a typing slip


def squared(frame: pd.DataFrame) -> pd.DataFrame:
    """Set aside row numbers, put labelled rows in the order of the columns, and use the best names."""
    if frame.shape[1] == len(frame) + 1:
        first = frame.iloc[:, 0]
        texts = [name for name, kind in frame.dtypes.items() if kind.kind == "O"]
        if len(texts) == 1 and set(frame[texts[0]]) == set(frame.columns) - set(texts):
            frame = frame.set_index(texts[0])
        elif is_identifier(first) or list(first) == list(range(1, len(frame) + 1)):
            frame = frame.set_index(frame.columns[0])
    if frame.shape[1] != len(frame) or not has_labels(frame):
        return frame
    labels, names = [str(label).strip() for label in frame.index.tolist()], frame.columns.tolist()
    if labels == names:
        return frame
    if sorted(labels) == sorted(names):
        return frame.set_axis(labels).loc[names]
    nameless = names == default_names(len(names)) or all(name.isdigit() for name in names)
    if nameless and frame.index.dtype.kind not in "iuf" and len(set(labels)) == len(labels):
        return frame.set_axis(labels, axis=1)
    return frame


def mirrored(values: np.ndarray) -> np.ndarray:
    """Fill the half of a square matrix that was left blank. Any other array is returned as it is."""
    if values.shape[0] == values.shape[1] and np.isnan(values).any():
        above = np.triu_indices(len(values), 1)
        if np.isnan(values[above]).all() or np.isnan(values.T[above]).all():
            return np.where(np.isnan(values), values.T, values)
    return values


def looks_like_matrix(frame: pd.DataFrame) -> bool:
    if len(frame) < 2 or frame.shape[1] - len(frame) not in (0, 1):
        return False
    frame = squared(frame)
    if frame.shape[1] != len(frame) or any(kind.kind not in "iuf" for kind in frame.dtypes):
        return False
    if [str(label).strip() for label in frame.index] == frame.columns.tolist():
        return True
    values = mirrored(frame.to_numpy(dtype=float, na_value=np.nan))
    return bool((np.diag(values) > 0).all() and np.allclose(values, values.T, rtol=1e-3, atol=0))


def symmetric(values: np.ndarray, names: list[str]) -> np.ndarray:
    """Check that a matrix is finite and symmetric, with a positive diagonal."""
    for i, j in np.argwhere(~np.isfinite(values))[:1]:
        raise InputError(
            f"the matrix has no finite value in row {names[i]!r}, column {names[j]!r}. "
            "Give all of it, or one triangle with the diagonal."
        )
    variances = np.diag(values)
    for i in np.flatnonzero(variances <= 0)[:1]:
        raise InputError(
            f"the matrix is not positive definite: the variance of {names[i]!r} is {variances[i]:g}"
        )
    gaps = np.abs(values - values.T) / np.outer(np.sqrt(variances), np.sqrt(variances))
    if gaps.max() > ASYMMETRY:
        i, j = np.unravel_index(gaps.argmax(), gaps.shape)
        raise InputError(
            f"the matrix is not symmetric: row {names[i]!r}, column {names[j]!r} has {values[i, j]:.8g}, "
            f"but row {names[j]!r}, column {names[i]!r} has {values[j, i]:.8g}"
        )
    return (values + values.T) / 2
