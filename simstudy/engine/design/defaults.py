"""Hydra's defaults list: which files a design's `defaults` and chosen config groups stand for, in order.

Hydra is shown only each file's `defaults` and `@package` line. It would take seconds to convert a large
matrix, and it reads `12:00:00` as a number, so the rest of each file is read by `yamls.py`.
"""

import posixpath
from collections.abc import Mapping
from functools import cache
from itertools import dropwhile
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from simstudy.engine.design.layers import Layer, SearchPath
from simstudy.engine.design.overrides import quoted
from simstudy.errors import InputError, listing, unknown

_DESIGN = "the design"
_HIDDEN = " (hidden)"
"""After a name, this means our file of that name, where the user's own would win."""


def expanded(design: Layer, search: SearchPath, choices: Mapping[str, Any]) -> list[Layer]:
    """The layers of a design, each of which overrides those before it.

    `choices` gives an option, a list of them, or None for some config groups. A group that the design's
    `defaults` do not name is added at the end, with or without Hydra's `+`.
    """
    Plugins.instance().register(_Source)
    # `hydra.initialize` makes the same loader, but refuses to do so inside a user's own Hydra program.
    loader = ConfigLoaderImpl(create_config_search_path(f"{_Source.scheme()}://"))
    (source,) = [each for each in loader.get_sources() if isinstance(each, _Source)]
    source.files = files = _Files(design, search)
    try:
        overrides = []
        if choices:
            listed = loader.compute_defaults_list(_DESIGN, [], RunMode.MULTIRUN).overrides.known_choices
            overrides = [_override(group, option, group in listed) for group, option in choices.items()]
        entries = loader.compute_defaults_list(_DESIGN, overrides, RunMode.RUN).defaults
    except MissingConfigException as error:
        group, name = posixpath.split(error.missing_cfg_file or "")
        problem = unknown(f"option of {group}" if group else "design", name, search.options(group))
        raise InputError(f"defaults: {problem} It was looked for in {listing(search.folders)}.") from None
    except RecursionError:
        raise InputError(f"defaults: a design extends itself, through {listing(files.names)}") from None
    except InputError:
        raise
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        raise InputError(f"defaults: {error}") from None
    placed = [(str(entry.config_path), _key_of(entry.package or "")) for entry in entries]
    return [files.layer(name)._replace(package=key) for name, key in placed if not name.startswith("hydra/")]


def _override(group: str, option: Any, is_listed: bool) -> str:
    if option is None:
        return f"~{group}"
    typed = f"[{','.join(map(quoted, option))}]" if isinstance(option, list) else quoted(option)
    return f"{group}={typed}" if is_listed else f"+{group}={typed}"


def _key_of(package: str) -> str:
    """A design nests keys only under `grid` and `executor`, so a file of any other group sets the top level.

    >>> _key_of("grid.graph"), _key_of("site"), _key_of("site.executor")
    ('grid.graph', '', 'executor')
    """
    return ".".join(dropwhile(lambda part: part not in ("grid", "executor"), package.split(".")))


class _Files:
    """The files that Hydra asks for by name, each read once."""

    def __init__(self, design: Layer, search: SearchPath) -> None:
        self.design, self.search, self._read = design, search, cache(Layer.read)
        self.names: dict[str, None] = {}

    def __deepcopy__(self, memo: Any) -> "_Files":
        return self  # Hydra copies its sources

    def exists(self, name: str) -> bool:
        return name == _DESIGN or bool(self.search.matches(name.removesuffix(_HIDDEN)))

    def layer(self, name: str) -> Layer:
        if name == _DESIGN:
            return self.design
        file = self.search.matches(name.removesuffix(_HIDDEN))[-1 if name.endswith(_HIDDEN) else 0]
        self.names[file.name] = None
        return self._read(file)

    def defaults(self, name: str) -> list[Any]:
        """A file's `defaults`, as Hydra is to see them."""
        given = self.layer(name).content.get("defaults") or []
        entries = [self._entry(entry, name) for entry in (given if isinstance(given, list) else [given])]
        return entries if "_self_" in entries else [*entries, "_self_"]

    def _entry(self, entry: Any, name: str) -> Any:
        """Spell an entry of the file `name` so that Hydra finds what it means."""
        if isinstance(entry, dict) and len(entry) == 1:
            ((key, option),) = entry.items()
            group = str(key).rpartition(" ")[2]
            # An executor may be named again without `override`, and the later one wins.
            if group.lstrip("/") == "executor":
                found = self._entry(f"{group}/{option}", name)
                return found if self.exists(_path(found, name)) else entry
        if not isinstance(entry, str) or entry == "_self_":
            return entry
        if not self.exists(_path(entry, name)) and self.exists(entry):  # an absolute path, or a preset
            return f"/{entry}@_global_" if posixpath.isabs(entry) else f"/{entry}"
        files, own = self.search.matches(_path(entry, name)), self.layer(name).file
        if files and own and files[0].samefile(own):  # as when paper.yaml extends the preset
            return entry + _HIDDEN
        return entry


def _path(entry: str, name: str) -> str:
    """The name that an entry of the file `name` has from the top of the search path."""
    return entry[1:] if entry.startswith("/") else posixpath.join(posixpath.dirname(name), entry)


class _Source(ConfigSource):
    """Hydra's view of `_Files`."""

    files: _Files

    @staticmethod
    def scheme() -> str:
        return "simstudy"

    def available(self) -> bool:
        return True

    def is_config(self, config_path: str) -> bool:
        return self.files.exists(config_path)

    def is_group(self, config_path: str) -> bool:
        return bool(self.files.search.options(config_path))

    def list(self, config_path: str, results_filter: Any) -> Any:
        return self.files.search.options(config_path)

    def load_config(self, config_path: str) -> ConfigResult:
        file = self.files.layer(config_path).file
        header = self._get_header_dict(file.read_text("utf-8-sig") if file else "")
        # An executor's file is expanded by itself, once it is known which executor is chosen last.
        is_executor = posixpath.dirname(config_path).endswith("executor") and not header["package"]
        config = OmegaConf.create({"defaults": [] if is_executor else self.files.defaults(config_path)})
        return ConfigResult(self.provider, self.full_path(), config, header)
