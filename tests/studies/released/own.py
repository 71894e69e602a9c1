"""The study of the run in `own`. simstudy 0.1 made that run, and the one in `identifiability`."""

axes = {"N": [4, 8], "shift": 0.5}
methods = {"method": ["mean", "first"]}


def generate(rng, N, shift):
    return rng.normal(shift, 1, N)


def analyse(data, method):
    return {"x": data.mean() if method == "mean" else data[0]}
