"""Splitting lavaan's syntax into terms, such as `F =~ 0.5*x1`, and formulas, such as `ab := a*b`."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from simstudy.data.lavaan.expressions import NAME, Expression
from simstudy.errors import InputError, Problems, listing

MAX_TERMS = 100_000
_OPERATOR = re.compile(r"=\s*~|~\s*~|~\*~|<~|:=|==|[~<>|]|^(?:level|group|block|class)\s*:")
_REFUSED = {
    "<~": "formative factors",
    "<": "inequality constraints",
    ">": "inequality constraints",
    "|": "thresholds",
    "~*~": "scaling factors",
    "level:": "levels",
    "block:": "blocks",
    "class:": "latent classes",
    "group:": "`group:` blocks, in place of modifiers such as c(a, b)*,",
}


class Term(NamedTuple):
    """One parameter as written: `left operator modifiers*right`. An intercept is `left ~1`, with no `right`.

    Each kind of modifier has an item for each group, or one for all, or none if it is not written.

    Attributes:
        values: The fixed values. NaN stands for `NA`, which frees the parameter.
    """

    left: str
    operator: str
    right: str
    values: tuple[float, ...] = ()
    starts: tuple[float, ...] = ()
    labels: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.left} ~ 1" if self.operator == "~1" else f"{self.left} {self.operator} {self.right}"


class Formula(NamedTuple):
    """A definition, `left := right`, or a constraint, `left == right`."""

    left: str
    operator: str
    right: str

    def __str__(self) -> str:
        return " ".join(self)


def parse(text: str, constants: Mapping[str, float] | None = None) -> tuple[list[Term], list[Formula]]:
    """The terms and formulas, in the order written. A modifier may use the names in `constants` as numbers.

    >>> terms, formulas = parse("y ~ a*x + c(1, NA)*z; twice := 2*a")
    >>> [(str(term), term.values, term.labels) for term in terms], str(formulas[0])
    ([('y ~ x', (), ('a',)), ('y ~ z', (1.0, nan), ())], 'twice := 2*a')
    """
    problems = Problems()
    terms: list[Term] = []
    formulas: list[Formula] = []
    for statement in _statements(text):
        with problems.noted():
            left, operator, right = _sides(statement)
            if operator in (":=", "=="):
                formulas.append(Formula(left, operator, right))
                continue
            for term in _terms(left, operator, right, constants or {}):
                terms.append(term)
                if len(terms) > MAX_TERMS:
                    raise InputError(f"a model may have at most {MAX_TERMS:,} terms")
    problems.raise_any()
    return terms, formulas


def modifier_names(text: str) -> list[str]:
    """The labels and other names that the modifiers hold.

    >>> modifier_names("y ~ b*x + c(0, d)*z; y ~~ sqrt(1 - e^2)*y; twice := 2*f")
    ['b', 'd', 'e']
    """
    names = []
    for _, operator, right in map(_sides, _statements(text)):
        if operator not in (":=", "=="):
            modifiers = " ".join(each for *some, _ in _summands(right) for each in some)
            names += re.findall(rf"(?<![\w.])((?>{NAME}))(?!\s*\()", modifiers)
    return [name for name in dict.fromkeys(names) if name != "NA"]


def without_comments(text: str) -> str:
    return re.sub(r"[#!].*", "", text.replace("\r", "\n"))


def masked(text: str) -> str:
    """The text with `_` in place of whatever brackets or quotes enclose, so that a search skips that."""
    if not re.search(r"""[(`"']""", text):
        return text
    quoted = r"""`[^`\n]*`|(?<!\w)(?:"[^"\n]*"|'[^'\n]*')"""
    characters, depth = list(re.sub(quoted, lambda found: "_" * len(found[0]), text)), 0
    for place, character in enumerate(characters):
        if character == ")":
            depth = max(depth - 1, 0)
        if depth:
            characters[place] = "_"
        if character == "(":
            depth += 1
    return "".join(characters)


def split(text: str, separator: str) -> list[str]:
    """Split at a regular expression, except within brackets or quotes."""
    parts, start = [], 0
    for found in re.finditer(separator, masked(text)):
        parts.append(text[start : found.start()].strip())
        start = found.end()
    return [*parts, text[start:].strip()]


def _statements(text: str) -> list[str]:
    """Split at semicolons and line ends. A line with no operator continues the statement above it."""
    statements: list[list[str]] = []
    complete = False
    for line in re.split(r"[\n;]", without_comments(text).replace("˜", "~")):
        has_operator = bool(_OPERATOR.search(masked(line.strip())))
        if not statements or (has_operator and complete):
            statements.append([])
        statements[-1].append(line.strip())
        complete |= has_operator
    return [statement for lines in statements if (statement := " ".join(lines).strip())]


def _sides(statement: str) -> tuple[str, str, str]:
    """What precedes the statement's operator, the operator, and what follows it."""
    shown, skeleton = repr(statement[:60]), masked(statement)
    if skeleton.count("(") != skeleton.count(")"):
        raise InputError(f"cannot read {shown}: its brackets do not match")
    found = _OPERATOR.search(skeleton)
    if found is None:
        raise InputError(f"cannot read {shown}: it has no operator, such as '=~', '~' or '~~'")
    operator = "".join(found[0].split())
    if operator in _REFUSED:
        raise InputError(f"{_REFUSED[operator]} are not supported: {shown}")
    if _OPERATOR.search(skeleton, found.end()):
        raise InputError(f"cannot read {shown}: write one statement on each line, or separate them with ';'")
    return statement[: found.start()].strip(), operator, statement[found.end() :].strip()


def _terms(left: str, operator: str, right: str, constants: Mapping[str, float]) -> Iterator[Term]:
    """Expand `a + b ~~ c + 0*d` into its parameters."""
    shown = repr(f"{left} {operator} {right}".strip()[:60])
    if "*" in masked(left):
        what = "EFA blocks are" if "efa" in left else "a modifier on the left is"
        raise InputError(f"{what} not supported: {shown}")
    modified = []
    for *modifiers, name in _summands(right):
        try:
            modified.append((_unquoted(name), _modifiers(modifiers, constants)))
        except InputError as error:
            raise InputError(f"{error}, in {shown}") from None
    for first in map(_unquoted, split(left, r"\+")):
        for second, settings in modified:
            if not first or not second:
                raise InputError(f"{shown} lacks a variable")
            if operator == "~" and second == "1":
                yield Term(first, "~1", "", **settings)
            elif operator == "~" and second == "0":
                yield Term(first, "~1", "", values=(0.0,))
            elif operator == "=~" and second == "0":  # a factor without indicators, as lavaan stores it
                yield Term(first, "=~", first, values=(0.0,))
            else:
                yield Term(first, operator, second, **settings)


def _summands(right: str) -> Iterator[list[str]]:
    """Each part of a right side, as its modifiers followed by its variable."""
    # R reads a doubled plus as one. The plus in 1e+3*x belongs to the number.
    for part in split(right, r"(?:\+\s*)+(?<![\d.][eE]\+)|\+(?!\d+\s*\*)(?:\s*\+)*"):
        yield split(re.sub(r"^([^?*]+)\?", r"start(\1)*", part), r"\*")


def _unquoted(name: str) -> str:
    return name[1:-1] if re.fullmatch(r"""(['"`]).*\1""", name) else name


def _modifiers(modifiers: list[str], constants: Mapping[str, float]) -> dict[str, tuple]:
    """The `values`, `starts` and `labels` of a `Term`, from what is written before its `*`."""
    found: dict[str, tuple] = {}
    for modifier in modifiers:
        call = re.fullmatch(r"(start|label|equal|lower|upper|prior|rv)\s*\((.*)\)", modifier)
        if call and call[1] not in ("start", "label", "equal"):
            raise InputError(f"the modifier {call[1]}() is not supported")
        inside = call[2].strip() if call else modifier
        vector = re.fullmatch(r"c\s*\((.*)\)", inside)
        items = [_item(each, constants) for each in split(vector[1] if vector else inside, ",")]
        if labels := [item for item in items if isinstance(item, str)]:
            if call and call[1] == "start":
                raise InputError(f"a starting value must be a number, not {listing(labels)}")
            found["labels"] = tuple(item if isinstance(item, str) else "" for item in items)
        numbers = tuple(math.nan if isinstance(item, str) else item for item in items)
        if not labels or not all(map(math.isnan, numbers)):
            found["starts" if call else "values"] = numbers
    return found


def _item(text: str, constants: Mapping[str, float]) -> float | str:
    """One group's modifier: a label, a number, or NaN for `NA`."""
    if text == "NA":
        return math.nan
    if text != _unquoted(text) or (re.fullmatch(NAME, text) and text not in constants):
        return "".join(_unquoted(text).split())
    expression = Expression(text)
    if labels := [name for name in expression.names if name not in constants]:
        raise InputError(f"a modifier cannot compute with the label {labels[0]}; write a constraint with ==")
    value = float(expression(constants))
    if not abs(value) < 1e100:
        raise InputError(f"the modifier {text[:60]} is not a number of ordinary size")
    return value
