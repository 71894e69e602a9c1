"""The version of a user's study: a hash of its code and of the files in `depends`.

Rows of different versions must not mix. The objects that the code uses, such as a table, a frozen
distribution or a named level, each have a hash of their own. A message can then name the one that changed,
and a new one is no edit. What no hash can see is left to `api/spot_check.py`.
"""

import ast
import hashlib
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from simstudy.engine.design.axes import config_name
from simstudy.engine.design.study import Study
from simstudy.errors import InputError
from simstudy.userstudy.fingerprint import DATA, digest, is_plain, whole_hash
from simstudy.userstudy.sources import Sources
from simstudy.userstudy.syntax import (
    deciding_statements,
    names_read,
    names_uninitialised,
    names_written,
    outline,
)

PREFIX = "content-"
"""Begins every version made here, which tells it from those that earlier releases made in other ways."""


def version_of(content: Any, depends: Any, folder: Path) -> str:
    """Join the hash of a study's content with that of the files that it depends on, relative to `folder`."""
    hashes = []
    for name in [depends] if isinstance(depends, str | os.PathLike) else depends:
        path = folder / Path(name).expanduser()
        if not path.exists():
            raise InputError(f"the study's `depends` names {path}, which does not exist")
        for file in sorted(filter(Path.is_file, path.rglob("[!.]*"))) if path.is_dir() else [path]:
            with file.open("rb") as opened:
                hashes.append(hashlib.file_digest(opened, "sha256").hexdigest())
    return PREFIX + digest([content, hashes])


def file_content(sources: Sources) -> tuple[str, dict[str, Any]]:
    """The hash of executed files' code, and their top-level data by name.

    The data are the arrays and tables, and the other plain values that a function reads. A scratch buffer
    is none of them.
    """
    trees = [ast.parse(source.text) for source in sources.files]
    variables = _variables(trees)
    kept = deciding_statements(trees)
    statements = [statement for body in kept for statement in body]
    functions = [
        node
        for each in statements
        for node in ast.walk(each)
        if isinstance(node, ast.FunctionDef | ast.Lambda)
    ]
    in_functions = names_read(functions)
    written = {name.lstrip(".") for name in names_written(functions)}
    uninitialised, dropped = names_uninitialised(statements), variables - _variables(statements)
    data = {}
    for source in sources.files:
        is_main = source is sources.files[0]
        read = in_functions if is_main else {name.lstrip(".") for name in in_functions}
        for name, value in getattr(sys.modules.get(source.module), "__dict__", {}).items():
            is_scratch = name in uninitialised or (name in written and isinstance(value, np.ndarray))
            is_read = name in read and not name.startswith("__") and is_plain(value)
            if not is_scratch and (is_read or (name not in dropped and isinstance(value, DATA))):
                data[f"`{name}`" if is_main else f"`{source.module}.{name}`"] = value
    code = [(source.module, digest(outline(body))) for source, body in zip(sources.files, kept, strict=True)]
    return digest(sorted(code)), data


def _variables(trees: list[Any]) -> set[str]:
    return {node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)}


def object_hashes(study: Study, used: Mapping[str, str], added: Mapping[str, Any]) -> dict[str, str]:
    """A hash for each object that the version leaves out, under the words by which a message names it.

    Args:
        used: The hashes of what the study's functions can reach, by name.
        added: What the user has added to a built-in study.
    """
    named = {f"`{name}`" if name else "an object that the study holds": each for name, each in used.items()}
    levels = {
        f"the level {label} of {config_name(name)}": level
        for name, axis in study.named_axes.items()
        for label, level in (axis.objects or {}).items()
    }
    return named | {words: whole_hash(value) for words, value in {**levels, **added}.items()}
