"""An R function that a study calls as if it were Python's."""

import hashlib
import os
import re
import sys
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from simstudy.engine.design.axes import config_name
from simstudy.errors import InputError
from simstudy.userstudy.r import process, to_r

_TEXT_OR_COMMENT = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]*`)|(?:\s|#[^\n]*)+""", re.DOTALL)
_SOURCED = re.compile(r"""\bsource ?\(\s?(?:file ?= ?)?["']([^"']+)["']""")
_STATE_WORDS = 624  # of R's default generator


def r_method(file: str | os.PathLike[str], function: str) -> "RMethod":
    """Return a Python function that calls a function of an R script.

    Call it as `fit(data, k=2, rng=rng)`, or make it the study's `analyse`. `rng` seeds R. Without it, the
    seed is a hash of the arguments. The script is read now, and is part of the study's version.

    Args:
        file: The script, relative to the Python file that names it, or else to the current folder.
        function: The name of a function that the script defines.

    Examples:
        >>> _ = Path("fit.R").write_text("fit <- function(x, trim) list(centre = mean(x, trim = trim))")
        >>> fit = r_method("fit.R", "fit")
        >>> fit(np.array([1, 2, 3, 40]), trim=0.25)  # doctest: +SKIP
        {'centre': 2.5}
    """
    caller = Path(sys._getframe(1).f_globals.get("__file__") or "").parent
    places = [caller / Path(file).expanduser(), Path(file)]
    path = next(filter(Path.is_file, places), None)
    if path is None:
        raise InputError(f"there is no R script {places[0]}")
    return RMethod.of(path, function)


@dataclass(frozen=True)
class RMethod:
    """An R function.

    Attributes:
        text: The script.
        sourced: The code of the files that the script names in `source()`.
        takes_axes: Whether keywords are a cell's axes, of which R gets those that it names.
        converted: Whether Python needs the value. If not, it comes as an `RObject` to pass back to R.
    """

    path: str
    function: str
    text: str = field(repr=False)
    sourced: tuple[str, ...] = field(default=(), repr=False)
    takes_axes: bool = False
    converted: bool = True

    @classmethod
    def of(cls, path: Path, function: str) -> "RMethod":
        """Read the script now, so that later edits to it do not reach a run that is under way."""
        text = _script(path)
        return cls(str(path.resolve()), function, text, _sourced(path.parent, text, {}))

    def __call__(self, *arguments: Any, rng: np.random.Generator | None = None, **keywords: Any) -> Any:
        rng = next((each for each in arguments if isinstance(each, np.random.Generator)), rng)
        given = [each for each in arguments if not isinstance(each, np.random.Generator)]
        script = process.Script(self.path, self.text, self.sourced)
        if self.takes_axes:
            wanted = process.argument_names(script, self.function)[len(given) :]
            offered = keywords | {config_name(name): level for name, level in keywords.items()}
            keywords = {name: offered[name] for name in wanted if name in offered}
        content = to_r.argument_list(given, keywords)
        return process.call(script, self.function, _seed(rng, content), content, converted=self.converted)

    def as_step(self) -> "RMethod":
        """The function as a study's own `generate`, `analyse` or `prepare`."""
        return replace(self, takes_axes=True)

    @cached_property
    def code(self) -> str:
        """The script and the files that it sources, without comments, blank lines and indentation."""
        return "\n".join([_bare(self.text), *self.sourced])


def _seed(rng: np.random.Generator | None, arguments: bytes) -> to_r.Encoded:
    """A whole state for R's generator, from a child of `rng`, or else from a hash of the arguments."""
    if rng is None:
        source = np.random.PCG64(int.from_bytes(hashlib.sha256(arguments).digest()))
    else:
        source = np.random.PCG64(rng.bit_generator.seed_seq.spawn(1)[0])  # type: ignore[attr-defined]
    words = source.random_raw(_STATE_WORDS // 2).view(np.int32)
    return to_r.integers(np.where(words == to_r.NA_INTEGER, 1, words))


def _script(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"the R script {path} is not in UTF-8; save it with that encoding") from None


def _bare(text: str) -> str:
    return _TEXT_OR_COMMENT.sub(lambda m: m[1] or ("\n" if "\n" in m[0] else " "), text).strip()


def _sourced(folder: Path, text: str, found: dict[Path, str]) -> tuple[str, ...]:
    """The code of the files that the text sources by name, and of those that they source."""
    for name in _SOURCED.findall(_bare(text)):
        path = folder / Path(name).expanduser()
        if path not in found and path.is_file():
            found[path] = _bare(path.read_text("utf-8-sig", errors="replace"))
            _sourced(folder, found[path], found)
    return tuple(found.values())
