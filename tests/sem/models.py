"""Textbook models with their answers, and what lavaan 0.6.14 makes of them (cases/make_reference.R)."""

import json
from pathlib import Path

from simstudy.sem.reading import read_model

CASES = Path(__file__).with_name("cases")
MODELS = {case["name"]: case for case in json.loads((CASES / "models.json").read_text())}
LAVAAN = json.loads((CASES / "reference.json").read_text())


def options_of(name):
    case = MODELS[name]
    return {"group_equal": case.get("group_equal"), "growth": case["function"] == "growth"}


def model_named(name):
    return read_model(MODELS[name]["syntax"], groups=MODELS[name].get("groups"), **options_of(name))
