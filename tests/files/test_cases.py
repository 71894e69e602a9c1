"""Small simulated files as researchers save them. Each gives its right values, or a refusal that says why."""

import json
import re
from pathlib import Path

import pytest

FOLDER = Path(__file__).with_name("cases")
CASES = json.loads((FOLDER / "cases.json").read_text())


def run(cli, command):
    return cli(*(FOLDER / word if (FOLDER / word).is_file() else word for word in command.split()), "--json")


@pytest.mark.parametrize("case", CASES, ids=lambda case: re.search(r"\w+\.\w+", case["command"])[0])
def test_a_file_gives_its_right_values_or_its_named_refusal(cli, case):
    printed = run(cli, case["command"])
    if printed.status == 2 and "or_refused_naming" in case:
        assert re.search(case["or_refused_naming"], printed.err.replace(str(FOLDER), "").split(": ", 1)[-1])
        return
    assert case["right"], "only a refusal is right"
    found = printed.json
    for name, right in case["right"].items():
        if isinstance(right, dict):
            by = case["command"].split()[-1]
            estimates = {row[by]: row["estimate"] for row in found if row["measure"] == name}
            assert estimates == pytest.approx(right, abs=1e-5)
        elif isinstance(found, list):
            assert [row["estimate"] for row in found if row["measure"] == name] == [
                pytest.approx(right, abs=0.01)
            ]
        else:
            assert found[name] == pytest.approx(right, abs=1e-3)


def test_a_predictor_that_counts_is_asked_about_and_then_used(cli):
    command = "fit regression experience.csv --response wage"
    assert "--columns, where experience:hours takes them all" in run(cli, command).err
    found = run(cli, f"{command} --columns experience:hours").json
    assert found["coefficients"]["hours"] == pytest.approx(0.068, abs=1e-3)
