"""The covariance structures: what the classes' matrices Γ_j have in common.

Each is Γ_j = D_j R D_j with a diagonal D_j, and none depends on the units of the columns. All but `factor`
are among those of Celeux and Govaert (1995), and are known by mclust's three letters too.
"""

from dataclasses import dataclass
from typing import Literal

from simstudy.errors import unknown

StructureName = Literal["equal_diagonal", "diagonal", "factor", "equal", "proportional", "free"]
# What a class has of its own: nothing, a volume, a spread for each variable, or its whole matrix.
NOTHING, VOLUME, SPREADS, MATRIX = range(4)
MOST_FACTORS = 5


@dataclass(frozen=True)
class Structure:
    """A covariance structure.

    Attributes:
        letters: Its name in mclust.
        own: What each class has of its own.
        diagonal: Whether the variables are uncorrelated within a class.
        meaning: A clause that describes it to the user.
    """

    name: str
    letters: str
    own: int
    diagonal: bool
    meaning: str

    @property
    def suits_skewness(self) -> bool:
        """Where correlations are restricted, the skewness would be spent on imitating them."""
        return not self.diagonal and self.own != SPREADS

    def least_size(self, p: int) -> int:
        """The fewest rows that a class may have."""
        return p + 2 if self.own in (SPREADS, MATRIX) else 4

    def n_params(self, g: int, p: int, n_factors: int = 0) -> int:
        """The free parameters of the g matrices."""
        if self.own == SPREADS:
            return g * p + p * n_factors - n_factors * (n_factors - 1) // 2
        entries = p if self.diagonal else p * (p + 1) // 2
        return {NOTHING: entries, VOLUME: entries + g - 1, MATRIX: g * entries}[self.own]


EQUAL_DIAGONAL = Structure(
    "equal_diagonal", "EEI", NOTHING, True, "no correlations, and the same variances in every class"
)
DIAGONAL = Structure("diagonal", "VVI", MATRIX, True, "no correlations, and each class has its own variances")
FACTOR = Structure(
    "factor", "FAC", SPREADS, False, "shared correlations from a few factors, and each class's own variances"
)
EQUAL = Structure("equal", "EEE", NOTHING, False, "the same matrix in every class")
PROPORTIONAL = Structure(
    "proportional", "VEE", VOLUME, False, "the same matrix in every class, but for its size"
)
FREE = Structure("free", "VVV", MATRIX, False, "each class has its own matrix")
STRUCTURES = {each.name: each for each in (EQUAL_DIAGONAL, DIAGONAL, FACTOR, EQUAL, PROPORTIONAL, FREE)}


def find_structure(name: str) -> Structure:
    """Look a structure up by its name or its three letters."""
    key = str(name).lower().replace("-", "_")
    for structure in STRUCTURES.values():
        if key in (structure.name, structure.letters.lower()):
            return structure
    raise unknown("covariance", name, ["auto", *STRUCTURES])


def distinct_structures(g: int, p: int) -> list[Structure]:
    """The structures that differ from each other for g classes and p variables."""
    if p == 1:
        return [FREE] if g == 1 else [EQUAL, FREE]
    found = [DIAGONAL, FACTOR, FREE] if g == 1 else list(STRUCTURES.values())
    return [structure for structure in found if structure is not FACTOR or p >= 4]
