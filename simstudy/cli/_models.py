"""The options that `check`, `fit factor` and `fit sem` share: how to read a model, test it and score rows."""

import click

from simstudy.cli import _shared

lavaan_options = _shared.together(
    _shared.list_option("--group-equal", help="What is equal across groups, such as loadings,intercepts."),
    click.option("--std-lv", is_flag=True, help="Fix each factor's variance at 1, not its first loading."),
    click.option("--orthogonal", is_flag=True, help="Make factors uncorrelated, unless the model says so."),
    click.option("--growth", is_flag=True, help="Free the factors' means, and fix the intercepts at 0."),
)
moments_options = _shared.together(
    click.option(
        "--correlation",
        default="auto",
        show_default=True,
        metavar="KIND",
        help="pearson, polychoric, or auto: polychoric for the items that are ordinal.",
    ),
    _shared.list_option("--ordinal", help="Treat these columns as ordinal. A:B is a range."),
    click.option(
        "--latent",
        default="auto",
        show_default=True,
        metavar="LAW",
        help="For ordinal items: auto allows for how extremely each respondent answers; normal does not.",
    ),
    _shared.missing_option,
    _shared.weights_option,
    _shared.cluster_option,
)
inference_options = _shared.together(
    click.option(
        "--test",
        default="auto",
        help="scaled, normal or small_sample.  [default: scaled unless the rows look normal]",
    ),
    click.option(
        "--se", default="auto", help="robust or normal.  [default: robust unless the rows look normal]"
    ),
    click.option(
        "--starts", type=int, help="How many starts to try.  [default: as many as the fit calls for]"
    ),
    _shared.seed_option,
)
scores_options = _shared.together(
    _shared.table_option("--scores", "the factor scores"),
    click.option(
        "--score-method",
        type=click.Choice(["regression", "bartlett"]),
        default="regression",
        show_default=True,
    ),
)
