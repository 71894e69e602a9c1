"""One lasting R process for each script, which runs `server.R` and answers requests."""

import atexit
import os
import re
import signal
import subprocess
import threading
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from simstudy.engine.simulate import watch
from simstudy.userstudy.r.from_r import deserialise
from simstudy.userstudy.r.to_r import Encoded, serialise

_SERVER = Path(__file__).with_name("server.R")
_REPLY = b"\x01simstudy:"
_OUT_OF_MEMORY = re.compile(r"cannot allocate|(vector|cons) memory (exhausted|limit)")
_UNKNOWN_NAME = re.compile(r"could not find function|^object '.*' not found|^unused argument")
_CALLING = threading.Lock()
_processes: dict[tuple[int, str], "_Process"] = {}  # by Python's process id too, so a fork has its own


class Script(NamedTuple):
    """A script as it was read, with the code of the files that it sources."""

    path: str
    text: str
    sourced: tuple[str, ...]


class RError(RuntimeError):
    """R raised an error, or its process ended."""


class RNameError(RError, NameError):
    """R did not know a name, which is a mistake in the script and not in the data."""


class RWarning(UserWarning):
    """R gave a warning."""


def argument_names(script: Script, function: str) -> list[str]:
    """The names of the arguments of a function that the script defines."""
    with _CALLING:
        return _running(script).argument_names(function)


def call(script: Script, function: str, seed: Encoded, arguments: Encoded, *, converted: bool) -> Any:
    """Call a function of the script, and pass on its warnings and errors."""
    with _CALLING:
        process = _running(script)
        process.argument_names(function)  # which says if there is no such function
        reply = process.ask("call", function, seed, converted, arguments)
    for message in reply["warnings"]:
        warnings.warn(message, RWarning, stacklevel=3)
    if "error" in reply:
        raise _exception(reply)(_with_remedy(reply))
    return reply["value"]


def _with_remedy(reply: dict[str, Any]) -> str:
    remedy = f'. In R: install.packages("{reply["lacks_package"]}")' if reply.get("lacks_package") else ""
    return f"{reply['error']}{remedy}"


def _exception(reply: dict[str, Any]) -> type[Exception]:
    """A missing package or a lack of memory is the machine's failure, which must not be stored as a row."""
    if reply["lacks_package"]:
        return ImportError
    if _OUT_OF_MEMORY.search(reply["error"]):
        return MemoryError
    return RNameError if _UNKNOWN_NAME.search(reply["error"]) else RError


def _running(script: Script) -> "_Process":
    """The process that has run this script. It is started anew if it has ended, or after an edit."""
    key = os.getpid(), script.path
    process = _processes.get(key)
    if process is None or process.ended or process.script != script:
        if process:
            process.end()
        with watch.untimed():
            process = _processes[key] = _Process(script)
    return process


@atexit.register
def _end_all() -> None:
    """Let R close its files and remove its temporary folder. A worker's children are killed once it exits."""
    if not _CALLING.locked():
        for (owner, _), process in _processes.items():
            if owner == os.getpid():
                process.end()


class _Process:
    """`Rscript` running `server.R`, which ends when its input is closed."""

    def __init__(self, script: Script) -> None:
        self.script, self.ended = script, False
        self._arguments: dict[str, list[str]] = {}
        try:
            self._child: Any = subprocess.Popen(
                ["Rscript", str(_SERVER)], stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
        except FileNotFoundError:
            raise ImportError("a study in R needs R, but Rscript is not on the PATH") from None
        try:
            self._loading("run", script.path, script.text)
        except ImportError:
            self.end()
            raise

    def argument_names(self, function: str) -> list[str]:
        if function not in self._arguments:
            self._arguments[function] = self._loading("arguments", function)
        return self._arguments[function]

    def _loading(self, *request: Any) -> Any:
        try:
            reply = self.ask(*request)
        except RError as error:
            reply = {"error": error}
        if "error" in reply:
            raise ImportError(f"R cannot load {self.script.path}: {_with_remedy(reply)}")
        return reply["value"]

    def ask(self, *request: Any) -> dict[str, Any]:
        """Send a request and wait for its reply. Whatever else R prints is passed on."""
        content = serialise(request)
        try:
            self._child.stdin.write(content)
            self._child.stdin.flush()
            for line in self._child.stdout:
                printed, is_reply, letters = line.partition(_REPLY)
                if printed:
                    print(printed.decode(errors="replace"), end="")
                if is_reply:
                    high, low = np.frombuffer(letters.rstrip(), np.uint8).reshape(2, -1) & 15
                    return deserialise((high << 4 | low).tobytes())
        except BrokenPipeError:
            pass
        except BaseException:  # such as Ctrl-C: R's late reply must not answer the next request
            self._child.kill()
            self.end()
            raise
        status = self.end()
        if status >= 0:
            raise RError(f"R exited with status {status}")
        name = signal.Signals(-status).name
        raise (MemoryError if name == "SIGKILL" else RError)(f"R was killed by {name}")

    def end(self) -> int:
        """Close R's input, wait for it to exit, and return its status."""
        if not self.ended:
            self.ended = True
            self._child.communicate()
        return self._child.returncode
