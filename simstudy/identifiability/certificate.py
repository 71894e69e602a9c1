"""A certificate: a short proof of identifiability that a reader can verify. Variables count from 0."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

Subset = tuple[int, ...]


class Link(NamedTuple):
    """The block of Σ between two sets of variables has full rank, by a test with this adjusted p-value."""

    source: Subset
    target: Subset
    p_value: float


class Step(NamedTuple):
    """The link shows that Λ_source, already known, is invertible. Then λ_v = Λ_source⁻¹ Σ_source,v."""

    link: Link
    reaches: Subset


class FillStep(NamedTuple):
    """One step of `fill`: C_ST is known and has rank k, so C_vw = C_vS C_TS⁺ C_Tw.

    Attributes:
        s, t: The sets S and T.
        links: The tests that show the rank of S and of T. Each set is the source or target of its link.
        fixes: The entries (v, w) that become known. v is known against all of S, and w against all of T.
    """

    s: Subset
    t: Subset
    links: tuple[Link, Link]
    fixes: tuple[tuple[int, int], ...]


@dataclass(frozen=True, kw_only=True)
class Certificate:
    """The parts of a proof. docs/check.md says how to verify each. It is complete if nothing is `unreached`.

    Attributes:
        cycle, steps: An odd cycle, and the steps that reach the other variables from it.
        blocks: The steps of `fill`, where no cycle is enough.
        splits: The tests of three blocks of variables, each against its free set, for each split that passed.
        pairs: Single covariances that are not zero, for a confirmatory model.
        ranks: The rank conditions of a confirmatory model's cross-loadings.
    """

    cycle: tuple[Link, ...] = ()
    steps: tuple[Step, ...] = ()
    blocks: tuple[FillStep, ...] = ()
    splits: tuple[tuple[Link, ...], ...] = ()
    pairs: tuple[Link, ...] = ()
    ranks: tuple[Link, ...] = ()
    unreached: Subset = ()

    @property
    def links(self) -> list[Link]:
        """Every test that the proof rests on."""
        return [
            *self.cycle,
            *(step.link for step in self.steps),
            *(link for block in self.blocks for link in block.links),
            *(link for split in self.splits for link in split),
            *self.pairs,
            *self.ranks,
        ]

    def to_dict(self, names: Sequence[str], *, tested: bool = True) -> dict[str, list[Any]]:
        """The parts as the JSON has them, with variables by name. Unless `tested`, the p-values are None."""

        def named(variables: Subset) -> tuple[str, ...]:
            return tuple(names[variable] for variable in variables)

        def written(link: Link) -> dict[str, Any]:
            p_value = link.p_value if tested else None
            return {"from": named(link.source), "to": named(link.target), "p_value": p_value}

        optional: dict[str, list[Any]] = {
            "blocks": [
                {
                    "s": named(block.s),
                    "t": named(block.t),
                    "links": [written(link) for link in block.links],
                    "fixes": [named(entry) for entry in block.fixes],
                }
                for block in self.blocks
            ],
            "splits": [[written(link) for link in split] for split in self.splits],
            "pairs": [written(link) for link in self.pairs],
            "ranks": [written(link) for link in self.ranks],
        }
        return {
            "cycle": [written(link) for link in self.cycle],
            "steps": [written(step.link) | {"reaches": named(step.reaches)} for step in self.steps],
            **{name: part for name, part in optional.items() if part},
        }
