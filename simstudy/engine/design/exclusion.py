"""A design's `exclude`: the conditions under which a combination of levels is left out."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from simstudy.engine.design.axes import config_name
from simstudy.engine.design.conditions import Condition
from simstudy.engine.design.study import Settings, values
from simstudy.errors import InputError, unknown


@dataclass(frozen=True)
class Exclusion:
    """Conditions on the axes, any one of which excludes.

    >>> Exclusion.read(["N <= n", "n > 50"], ["n", "n_obs"]).holds({"n": 12, "n_obs": 10})
    True
    """

    conditions: tuple[Condition, ...] = ()

    @classmethod
    def read(cls, typed: Any, axes: Collection[str]) -> "Exclusion":
        """`typed` is None, a condition, or a list of conditions."""
        if typed is None:
            return cls()
        conditions = tuple(map(Condition, typed if isinstance(typed, list) else [typed]))
        for name in (name for condition in conditions for name in condition.names):
            if name not in axes:
                problem = unknown("axis", config_name(name), map(config_name, axes))
                raise InputError(f"{problem} A label needs quotes.")
        return cls(conditions)

    def kept(self, settings: Mapping[str, Any], arms: tuple[Settings, ...]) -> tuple[Settings, ...]:
        """The arms that are not left out in the cell with these settings."""
        if not self.conditions:
            return arms
        return tuple(arm for arm in arms if not self.holds({**settings, **values(arm)}))

    def holds(self, settings: Mapping[str, Any]) -> bool:
        return any(condition.holds(settings) for condition in self.conditions)

    def __str__(self) -> str:
        return " or ".join(condition.text for condition in self.conditions)
