"""Finding a model in an R script: its syntax, and the arguments of the call that fits it."""

import re
from collections.abc import Iterator
from typing import Any

from simstudy.data.lavaan.syntax import masked, split
from simstudy.errors import InputError, listing

_STRING = r"""'[^']*'|"[^"]*\""""
_CALL = re.compile(r"(?<![\w.])(cfa|sem|growth|lavaan)\s*\(")
_FLAGS = {"std.lv": "std_lv", "orthogonal": "orthogonal", "meanstructure": "means"}
_NAMES = {"group": "group", "group.equal": "group_equal", "group.partial": "group_partial"}
# These leave the model as it is. The data and the estimator are chosen where the script is read.
_DATA = {"data", "sample.cov", "sample.mean", "sample.nobs", "fixed.x", "verbose", "warn"}
_ESTIMATION = {"estimator", "se", "test", "bootstrap", "missing", "ordered", "information", "likelihood"}


def read_script(text: str) -> tuple[str, dict[str, Any]]:
    """The model's syntax, and the options that its call gives. Text that is no script is the syntax itself.

    The options have Python's names. `unread` lists the arguments that only choose how lavaan estimates.

    >>> read_script("m <- 'A =~ x + y'; fit <- growth(m, data = d, std.lv = TRUE)")
    ('A =~ x + y', {'growth': True, 'std_lv': True})
    """
    if re.fullmatch(_STRING, text.strip()):
        return text.strip()[1:-1], {}
    strings: list[str] = []

    def set_aside(found: re.Match[str]) -> str:
        if found[0].startswith("#"):
            return ""
        strings.append(found[0][1:-1])
        return f"@{len(strings) - 1}"

    code = re.sub(rf"#[^\r\n]*|{_STRING}", set_aside, text)
    assigned = []  # each assignment's place, name and string, or None if it is not of one string
    for found in re.finditer(r"(?<![\w.])([\w.]+)\s*(?:<-|=(?![=~]))\s*(?:@(\d+)(?!\d|\s*\*))?", code):
        is_string = found[2] and int(found[2]) < len(strings)
        assigned.append((found.start(), found[1], strings[int(found[2])] if is_string else None))
    fits, outside = [], masked(code)  # within brackets, `model = m` assigns nothing
    for place, function, arguments in _calls(code):
        known = {name: string for start, name, string in assigned if start < place and outside[start] != "_"}
        known |= {f"@{number}": string for number, string in enumerate(strings)}
        fits.append(_fit(function, arguments, known, strings))
    if not fits:
        fits = [(name, string, {}) for _, name, string in assigned if string and "~" in string]
    if not fits:
        return text, {}
    if any(fit[1:] != fits[0][1:] for fit in fits):
        names = listing(name for name, _, _ in fits)
        raise InputError(f"the script holds several models ({names}); keep one, with the call that fits it")
    return fits[0][1:]


def _calls(code: str) -> Iterator[tuple[int, str, list[str]]]:
    """The place, function and arguments of each call that fits a model."""
    for count, call in enumerate(_CALL.finditer(code)):
        if count == 100:  # surely several models
            return
        rest = code[call.end() - 1 :]
        yield call.start(), call[1], split(rest[1 : masked(rest).find(")")], ",")


def _fit(
    function: str, arguments: list[str], models: dict[str, str | None], strings: list[str]
) -> tuple[str, str, dict[str, Any]]:
    """A call's description, its model's syntax, and its options."""
    if function == "lavaan":
        raise InputError("a script's lavaan() is not supported, as its defaults differ; use sem() or cfa()")
    pairs = [re.fullmatch(r"(?:([\w.]+)\s*=)?\s*(.*)", each, re.DOTALL) for each in arguments]
    named = {pair[1]: pair[2] for pair in pairs if pair and pair[1]}
    model = named.pop("model", None) or next((pair[2] for pair in pairs if pair and not pair[1]), "")
    syntax = models.get(model)
    if syntax is None:
        raise InputError(f"the script does not assign plain text to the model of its {function}() call")
    options: dict[str, Any] = {"growth": True} if function == "growth" else {}
    for name, value in named.items():
        texts = re.fullmatch(r"@\d+|c\s*\(\s*@\d+(\s*,\s*@\d+)*\s*\)", value)
        if name in _FLAGS and value in ("TRUE", "T", "FALSE", "F"):
            options[_FLAGS[name]] = value.startswith("T")
        elif name in _NAMES and texts:
            chosen = tuple(strings[int(number)] for number in re.findall(r"\d+", value))
            options[_NAMES[name]] = chosen[0] if name == "group" else chosen
        elif name in _ESTIMATION:
            options["unread"] = (*options.get("unread", ()), name)
        elif name not in _DATA:
            raise InputError(f"the argument {name}= of the script's {function}() is not supported as written")
    return f"{function}({'…' if model.startswith('@') else model})", syntax, options
