"""The ways in which simstudy has changed the rows of users' studies since it was first released."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from simstudy.engine.design.study import Revision, Study
from simstudy.engine.simulate.warning_rules import WarningRules


def engine_revisions(study: Study, calls_r: bool) -> list[Revision]:
    rules: WarningRules = study.warning_rules
    raises = any(each.action == "error" for each in rules.filters) or "raise" in rules.float_errors.values()
    return [
        Revision("r-seeds", "the seeds that R is given have changed", lambda cell, arm: calls_r),
        Revision(
            "missing-values",
            "a NaN for one parameter fails only that parameter, and pd.NA means None",
            shows_in=_failed_by_one_missing_value,
        ),
        Revision(
            "warning-filters",
            "a study's own filters can turn its warnings into errors",
            lambda cell, arm: raises,
            lambda rows: rows["warning"].null_count < len(rows),
        ),
    ]


def _failed_by_one_missing_value(rows: pa.Table) -> bool:
    for error in filter(None, rows["error"].unique().to_pylist()):
        if "changed its type" in error and "<NA>" in error:
            return True
        match = re.match(r"(.+) is NaN \(return None", error)
        if match and pa.types.is_list(rows[match[1]].type):
            for entries in rows[match[1]].filter(pc.equal(rows["error"], error)).to_pylist():
                if any(entry is None or entry == entry for entry in entries or ()):  # not all are NaN
                    return True
    return False
