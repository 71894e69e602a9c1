"""The name under which `checking.check` still asks for the test on rows."""

from types import SimpleNamespace

from simstudy.identifiability.rank_tests.focused_robust import row_test
from simstudy.identifiability.rank_tests.samples import Rows


def of(rows: Rows) -> SimpleNamespace:
    return SimpleNamespace(stays=row_test(rows).stays, fits=row_test(rows).estimates)
