"""Student's and Welch's t-tests, when the smaller of two groups is the more variable."""

from scipy import stats

from simstudy.measures import estimator, rejection_rate

axes = {"N": [10, 20, 40], "shift": [0.0, 0.5, 1.0], "sd_ratio": [1.0, 3.0]}
methods = {"method": ["student", "welch"]}
measures = [
    rejection_rate("p_value").when(shift=True).named("power"),
    rejection_rate("p_value", nominal=0.05).when(shift=False).named("size"),
    *estimator("difference", true="shift", se="se", df="df"),
]


def generate(rng, N, shift, sd_ratio):
    return rng.normal(shift, sd_ratio, N), rng.normal(0, 1, 2 * N)


def analyse(data, method):
    treated, control = data
    test = stats.ttest_ind(treated, control, equal_var=method == "student")
    difference = treated.mean() - control.mean()
    return {
        "difference": difference,
        "se": difference / test.statistic,
        "df": test.df,
        "p_value": test.pvalue,
    }
