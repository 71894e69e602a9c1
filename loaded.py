import json
SHIFT = json.load(open('shift.json'))

axes = {"N": [5]}
methods = {"method": ["a", "b"]}

def generate(rng, N):
    return rng.normal(size=N) + SHIFT['by']

def analyse(data):
    return {"x": data.mean(), "big": data.mean() > 0, "word": "w"}
