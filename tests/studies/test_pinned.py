"""A study's rows for a given seed and cell never change. `pinned/` holds a few cells of each built-in study.

To pin a new design, add it here and run this file as a script. It writes only the files that are absent.
"""

import tempfile
from pathlib import Path

import pandas as pd
import pytest

import simstudy

PINNED = Path(__file__).parent / "pinned"
RELEASED_ARMS = {"method": ["wald", "exact", "pooled", "robust"], "criterion": ["cover", "closure"]}
DESIGNS = {
    "identifiability": (
        "identifiability",
        70,
        [
            {"n": 6, "k": 1, "graph": "path", "strength": 0.6, "N": 70} | RELEASED_ARMS,
            {"n": 8, "k": 2, "graph": "pairs", "loadings": ["simple", "two_indicators"], "N": 90}
            | RELEASED_ARMS,
            {"n": 9, "k": 3, "N": 140, "alpha": [0.05, 0.2]} | RELEASED_ARMS,
            {"n": 9, "k": 2, "true_k": 3, "loadings": "random", "N": 400} | RELEASED_ARMS,
            {
                "n": 8,
                "k": 2,
                "N": 120,
                "distribution": ["t", "skew_normal", "skew_t", "skew_slash", "skew_cn"],
            }
            | RELEASED_ARMS,
        ],
    ),
    "recovery": (
        "recovery",
        6,
        {
            "n": 12,
            "k": 2,
            "graph": ["empty", "pairs"],
            "distribution": ["normal", "t"],
            "N": 400,
            "method": ["ml", "ml_no_edges", "uls", "gls", "principal_axis", "closed_form", "pca"],
        },
    ),
    "collinearity": (
        "collinearity",
        4,
        {
            "structure": ["equicorrelated", "autoregressive", "factor"],
            "correlation": 0.9,
            "p": 6,
            "N": 60,
            "method": ["ols", "vif", "pcr", "ridge", "lasso", "forward", "backward"],
        },
    ),
    "classification": (
        "classification",
        2,
        {
            "family": "skew_t",
            "skewness": 5,
            "separation": 4,
            "N": 300,
            "persistence": [0, 0.8],
            "method": [
                "kmeans",
                "normal",
                "t",
                "skew_normal",
                "skew_t",
                "bic",
                "normal_markov",
                "skew_t_markov",
            ],
        },
    ),
}


def rows_of(name, out):
    study, replicates, grid = DESIGNS[name]
    design = {"study": study, "seed": 2011, "replicates": replicates, "grid": grid}
    rows = simstudy.load(simstudy.run(design, out=out, report=False, progress=False, workers=1))
    rows = rows.astype(dict.fromkeys(rows.select_dtypes("category"), str))
    keys = [key for key in ("cell_id", "method", "criterion", "alpha", "replicate") if key in rows]
    return rows.sort_values(keys, ignore_index=True)


@pytest.mark.parametrize("name", DESIGNS)
def test_the_rows_are_those_pinned(name, tmp_path):
    pinned = pd.read_parquet(PINNED / f"{name}.parquet")
    rows = rows_of(name, tmp_path)[pinned.columns]
    # Another processor rounds differently, and a mixture's climb then stops up to 1e-5 away on a flat top.
    for column in {"mean_error", "share_error"} & set(pinned) if name == "classification" else ():
        pd.testing.assert_series_equal(rows.pop(column), pinned.pop(column), rtol=0, atol=1e-4)
    relative = 1e-8 if name == "classification" else 1e-5
    pd.testing.assert_frame_equal(rows, pinned, check_dtype=False, rtol=relative, atol=1e-7)


if __name__ == "__main__":
    for name in DESIGNS:
        if not (PINNED / f"{name}.parquet").exists():
            with tempfile.TemporaryDirectory() as folder:
                rows_of(name, folder).to_parquet(PINNED / f"{name}.parquet", compression="zstd")
