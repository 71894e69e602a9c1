"""Reading and writing designs as YAML, with numbers read as Hydra reads them and a matrix read quickly."""

import re
from pathlib import Path
from typing import Any

import yaml

from simstudy.errors import InputError

MAX_VALUES = 5_000_000
_NOT_DECIMAL = re.compile(r"[-+]?(0\d+|\d+(:[0-5]?\d)+(\.\d*)?)")
_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$")
_BARE_TEXT = re.compile(r"[A-Za-z_/][\w./-]*")
_SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_SafeDumper: Any = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


class _Loader(_SafeLoader):
    def construct_scalar(self, node: yaml.ScalarNode) -> Any:
        if not node.style and _NOT_DECIMAL.fullmatch(str(node.value)):
            raise _at(
                node,
                f"YAML does not read {node.value} as written. "
                "Put text in quotes, and write numbers without leading zeros.",
            )
        return super().construct_scalar(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for name, _ in node.value:
            if str(name.value) in seen:
                raise _at(name, f"the key {name.value!r} is given twice")
            seen.add(str(name.value))
        return super().construct_mapping(node, deep)


class _Dumper(_SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None if _BARE_TEXT.fullmatch(text) else "'"  # a label such as 695e0514 would load as a number
        return self.represent_scalar("tag:yaml.org,2002:str", text.replace("${", r"\${"), style)


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT, list("-+.0123456789"))
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_scalar)
_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_multi_representer(list, _Dumper.represent_list)


def read_yaml(path: Path) -> Any:
    try:
        with path.open(encoding="utf-8-sig") as file:
            content = yaml.load(file, _Loader)
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    values = [content]
    for value in values:  # which grows. Aliases can make a short file hold any number, or itself
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
            if len(values) > MAX_VALUES:
                raise InputError(f"{path} holds more than {MAX_VALUES:,} values")
    return content


def to_yaml(config: dict[str, Any]) -> str:
    """Write a config so that `compose` reads it back unchanged."""
    return yaml.dump(
        config, Dumper=_Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True, width=110
    )


def _at(node: yaml.Node, problem: str) -> InputError:
    return InputError(f"{node.start_mark.name}, line {node.start_mark.line + 1}: {problem}")
