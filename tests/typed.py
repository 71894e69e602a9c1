"""A user's script. `installed.sh` has mypy check it against the wheel: each `ignore` must be needed."""

from typing import assert_type

import simstudy
from simstudy.axes import Axis, whole

assert_type(whole(10, low=2), Axis)
assert_type(simstudy.run("quick"), simstudy.Run)
assert_type(simstudy.identifiability.check(n=6, k=2), simstudy.identifiability.Check)
assert_type(simstudy.factor.pca([[0.0]]), simstudy.factor.Components)
assert_type(simstudy.regression.fit([[0.0]], "y").intercept, float)
simstudy.factor.fit([[0.0]], 2, rotation="varimix")  # type: ignore
simstudy.mixture.fit([[0.0]], family="gauss")  # type: ignore
simstudy.regression.fit([[0.0]], "y", method="lars")  # type: ignore
simstudy.sem.fit([[0.0]], "y ~ x", grup="sex")  # type: ignore
