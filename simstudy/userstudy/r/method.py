"""Calling an R function from a study, in one lasting R process for each Python process."""

import os
import re
import signal
import subprocess
import sys
import threading
import warnings
import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from simstudy.engine.design.axes import config_name
from simstudy.engine.simulate import watch
from simstudy.errors import InputError
from simstudy.userstudy.r.serialisation import deserialise, serialise

_SERVER = Path(__file__).with_name("server.R")
_REPLY = b"\x01simstudy:"
_TEXT_OR_COMMENT = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]*`)|(?:\s|#[^\n]*)+""", re.DOTALL)
_CALLING = threading.Lock()
_processes: dict[int, "_Process"] = {}  # by Python's process id, so that a forked child starts its own R


class RError(RuntimeError):
    """R raised an error, or its process ended."""


class RWarning(UserWarning):
    """R gave a warning."""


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
    try:
        return RMethod(str(path.resolve()), function, path.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"the R script {path} is not in UTF-8; save it with that encoding") from None


@dataclass(frozen=True)
class RMethod:
    """An R function. With `takes_axes`, keywords are a cell's axes, of which R gets those that it names."""

    path: str
    function: str
    text: str = field(repr=False)
    takes_axes: bool = False

    def __call__(self, *arguments: Any, rng: np.random.Generator | None = None, **keywords: Any) -> Any:
        rng = next((each for each in arguments if isinstance(each, np.random.Generator)), rng)
        given = [each for each in arguments if each is not rng or rng is None]
        with _CALLING:
            if os.getpid() not in _processes:
                _processes[os.getpid()] = _Process()
            process = _processes[os.getpid()]
            number, formals = process.loaded(self)
            if self.takes_axes:
                offered = keywords | {config_name(name): level for name, level in keywords.items()}
                keywords = {name: offered[name] for name in formals[len(given) :] if name in offered}
            content = serialise((tuple(given), keywords))
            seed = zlib.crc32(content) // 2 if rng is None else int(rng.integers(2**31))
            reply = process.ask(serialise(("call", number, seed)) + content)
        for message in reply["warnings"]:
            warnings.warn(message, RWarning, stacklevel=2)
        if "error" in reply:
            raise _exception(reply)(reply["error"])
        return reply["value"]

    def as_step(self) -> "RMethod":
        """The function as a study's own `generate` or `analyse`."""
        return replace(self, takes_axes=True)

    @cached_property
    def code(self) -> str:
        """The script without its comments, blank lines and indentation."""
        return _TEXT_OR_COMMENT.sub(lambda m: m[1] or ("\n" if "\n" in m[0] else " "), self.text).strip()


def _exception(reply: dict[str, Any]) -> type[Exception]:
    """A missing package or a lack of memory is the machine's failure, which must not be stored as a row."""
    if reply["lacks_package"]:
        return ImportError
    return MemoryError if "cannot allocate" in reply["error"] else RError


class _Process:
    """`Rscript` running `server.R`, which ends when its input is closed."""

    def __init__(self) -> None:
        try:
            self.child: Any = subprocess.Popen(
                ["Rscript", str(_SERVER)], stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
        except FileNotFoundError:
            raise ImportError("r_method needs R, but Rscript is not on the PATH") from None
        self.functions: dict[RMethod, tuple[int, list[str]]] = {}

    def loaded(self, method: RMethod) -> tuple[int, list[str]]:
        """Run the script if this R has not. Return the function's number there, and its arguments' names."""
        if method not in self.functions:
            request = serialise(("load", method.path, method.text, method.function))
            try:
                with watch.untimed():
                    reply = self.ask(request)
            except RError as error:
                reply = {"error": error}
            if "error" in reply:
                raise ImportError(f"R cannot load {method.path}: {reply['error']}")
            self.functions[method] = len(self.functions) + 1, reply["value"]
        return self.functions[method]

    def ask(self, request: bytes) -> dict[str, Any]:
        """Send a request and wait for its reply. Whatever else R prints is passed on."""
        try:
            self.child.stdin.write(request)
            self.child.stdin.flush()
            for line in self.child.stdout:
                printed, is_reply, letters = line.partition(_REPLY)
                print(printed.decode(errors="replace"), end="")
                if is_reply:
                    high, low = np.frombuffer(letters.rstrip(), np.uint8).reshape(2, -1) & 15
                    return deserialise((high << 4 | low).tobytes())
        except BrokenPipeError:
            pass
        except BaseException:  # such as Ctrl-C: R's late reply must not answer the next request
            self.child.kill()
            self._end()
            raise
        status = self._end()
        if status >= 0:
            raise RError(f"R exited with status {status}")
        name = signal.Signals(-status).name
        raise (MemoryError if name == "SIGKILL" else RError)(f"R was killed by {name}")

    def _end(self) -> int:
        del _processes[os.getpid()]
        self.child.communicate()
        return self.child.returncode
