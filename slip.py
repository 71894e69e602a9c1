import numpy as np
MINE = np.random.default_rng(1)
axes = {"N": [5]}
methods = {"method": ["a", "b"]}

def generate(rng, N):
    return rng.normal(size=N)

def analyse(data):
    return {"x": data.mean(), "big": data.mean() > 0, "word": data.maen()}
