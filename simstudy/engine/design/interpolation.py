"""Replacing each `${key}` in a config with that key's value, by OmegaConf."""

from typing import Any

from simstudy.engine.design.layers import Config
from simstudy.errors import InputError


def interpolated(config: Config) -> Config:
    if "${" not in repr(config):
        return config
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    is_single = len(config["grid"]) == 1  # so that ${grid.n} works
    tree = config | {"grid": config["grid"][0]} if is_single else config
    try:
        node = OmegaConf.create(_sealed(tree), flags={"allow_objects": True})
        resolved = _opened(OmegaConf.to_container(node, resolve=True))
    except OmegaConfBaseException as error:
        raise InputError(f"the design cannot be read: {error}") from None
    return resolved | {"grid": [resolved["grid"]]} if is_single else resolved


class _Sealed:
    """A value that OmegaConf must pass on unchanged, such as a matrix, which it would convert slowly."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _sealed(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _sealed(item) for name, item in value.items()}
    if isinstance(value, list):
        is_kept = type(value) is not list or (value and isinstance(value[0], list))  # a subclass, or a matrix
        return _Sealed(value) if is_kept and "${" not in repr(value) else [_sealed(item) for item in value]
    return value if isinstance(value, str | int | float | None) else _Sealed(value)


def _opened(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _opened(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_opened(item) for item in value]
    return value.value if isinstance(value, _Sealed) else value
