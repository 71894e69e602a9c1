"""Compiles the M-step in another process while a first fit compiles the E-step (see `kernels.ahead`)."""

import numpy as np

from simstudy.kernels.jit import bind
from simstudy.mixture.em.maximisation import maximise
from simstudy.mixture.em.parameters import blank_theta, specify
from simstudy.mixture.em.tiles import tile_rows
from simstudy.mixture.em.workspace import workspace
from simstudy.mixture.families import FAMILIES


def compile_m_step() -> None:
    """The M-step's arguments have the same types in every fit, so any small ones will do."""
    data = tile_rows(np.eye(2))
    bind(maximise, specify(FAMILIES["normal"]), data.rounding, workspace(data, 1), blank_theta(1, 2))


if __name__ == "__main__":
    compile_m_step()
