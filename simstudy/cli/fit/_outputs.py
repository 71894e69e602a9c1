"""Keeping a command's outputs off its inputs, and off each other."""

import os
from collections.abc import Iterable
from pathlib import Path

from simstudy.errors import InputError


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | str | None]) -> None:
    """`inputs` may hold inline text, such as edges, that names no file."""
    chosen, read = [*filter(None, outputs)], [*filter(os.path.isfile, filter(None, inputs))]
    for place, path in enumerate(chosen):
        if path.exists() and any(map(path.samefile, read)):
            raise InputError(f"saving to {path} would overwrite the input; choose another name")
        if path.resolve() in [other.resolve() for other in chosen[:place]]:
            raise InputError(f"two outputs would both be saved to {path}; give each its own name")
