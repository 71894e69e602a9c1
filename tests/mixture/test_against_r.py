"""Every family against a direct maximisation in R, on simulated rows. `from_r/make.R` made both."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from simstudy.mixture import FAMILIES, fit

FROM_R = Path(__file__).parent / "from_r"


@pytest.mark.parametrize("family", FAMILIES)
def test_the_unpenalised_fit_is_the_maximum_that_r_finds(family):
    expected = pd.read_csv(FROM_R / "fits.csv", index_col="family").loc[family]
    found = fit(pd.read_csv(FROM_R / "rows.csv")[[family]], 2, family, covariance="free", penalty=False)
    assert found.loglik == pytest.approx(expected["loglik"], abs=1e-3)
    model = found.model
    estimates = [model.weights[0], *model.locations.ravel(), *np.sqrt(model.scales.ravel())]
    assert estimates == pytest.approx(expected.iloc[1:].tolist(), abs=5e-3)
