"""The files that a config is made of, and the folders in which they are looked for."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from simstudy.engine.design.yamls import read_yaml
from simstudy.errors import InputError

Config = dict[str, Any]


class Layer(NamedTuple):
    """One file's part of a config.

    Attributes:
        content: Its keys and values.
        file: Where it was read, or None for a design given in Python.
        package: The key under which its content goes, such as `grid`. Empty for the top level.
    """

    content: Config
    file: Path | None = None
    package: str = ""

    @property
    def own(self) -> Config:
        """The keys that it sets itself."""
        return {str(key): value for key, value in self.content.items() if key != "defaults"}

    @classmethod
    def read(cls, file: Path) -> "Layer":
        content = read_yaml(file)
        if not isinstance(content, dict) or all(value is None for value in content.values()):
            raise InputError(f"{file} must hold keys with values, such as `study:` and `grid:`")
        return cls(content, file)


@dataclass(frozen=True)
class SearchPath:
    """Folders of configs: the user's first, so that their files win over ours."""

    folders: tuple[Path, ...]

    def matches(self, name: str) -> list[Path]:
        """The files that a name such as `paper` or `executor/slurm` may mean, the winner first."""
        file = name if name.endswith((".yaml", ".yml")) else f"{name}.yaml"
        return [folder / file for folder in self._folders_for(name) if (folder / file).is_file()]

    def options(self, group: str) -> list[str]:
        """The names of a config group's files."""
        folders = self._folders_for(group)
        return sorted({file.stem for folder in folders for file in (folder / group).glob("*.yaml")})

    def _folders_for(self, name: str) -> tuple[Path, ...]:
        """An executor describes a site, not a design, so the current folder's serves designs anywhere."""
        if name.partition("/")[0] != "executor":
            return self.folders
        return tuple(dict.fromkeys([*self.folders[:-1], Path.cwd(), *self.folders[-1:]]))


def layers_of(design: Layer, search: SearchPath, choices: Mapping[str, Any]) -> list[Layer]:
    """The design with the files of its `defaults` and of the chosen config groups, the weakest first."""
    if not (design.content.get("defaults") or choices):
        return [design]  # which spares the fifth of a second that Hydra takes to start
    from simstudy.engine.design.defaults import expanded

    return expanded(design, search, choices)
