"""A user's own config groups, Hydra's options, and grids that are tables or hold objects."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from simstudy import InputError, axes
from simstudy.api.preparing import prepare, prepare_each
from simstudy.engine.design.config import compose
from simstudy.engine.design.scenarios import axes_of
from tests.engine.toys import PLAIN, study

FILES = {
    "executor/slurm.yaml": "name: slurm\ntasks: 200\naccount: mylab",
    "executor/big.yaml": "name: slurm\npartition: long",
    "executor/bigger.yaml": "defaults: [slurm]\ncores: 8",
    "paper.yaml": "replicates: 7\nseed: 5\ngrid: {n: 6, k: 1, N: 33}",
    "grid/small.yaml": "N: [50]",
    "grid/large.yaml": "N: [900]",
    "grid/graph/wide.yaml": "kind: band\nwidth: 3",
    "experiment/short.yaml": "# @package _global_\ndefaults: [override /grid: large]\nreplicates: 3",
    "site/home.yaml": "defaults: [quick, executor: big]\nseed: 9",
    "mine.yaml": "defaults: [quick, executor: slurm]",
    "sized.yaml": "defaults: [quick, grid: small]",
}


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return name


@pytest.fixture(autouse=True)
def own_configs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        write(f"conf/{name}", text)


def found(config, key):
    group, _, inner = key.partition(".")
    value = config[group][0] if group == "grid" else config[group]
    return value.get(inner) if inner else value


@pytest.mark.parametrize(
    ("text", "overrides", "expected"),
    [
        ("defaults: [mine]", "", {"executor.account": "mylab", "executor.tasks": 200}),
        ("defaults: [paper]", "", {"replicates": 7, "grid.N": 33}),
        ("defaults: [quick]", "executor=slurm", {"executor.account": "mylab"}),
        ("executor: slurm", "", {"executor.account": "mylab"}),
        ("executor: {name: slurm, tasks: 3}", "", {"executor.account": "mylab", "executor.tasks": 3}),
        ("defaults: [mine]", "executor=big", {"executor.account": None, "executor.partition": "long"}),
        ("defaults: [mine]", "executor.tasks=2 +executor=bigger", {"executor.tasks": 2, "executor.cores": 8}),
        ("defaults: [executor: bigger]", "", {"executor.account": "mylab", "executor.name": "slurm"}),
        ("defaults: [mine]\nexecutor: {tasks: 3}", "executor=local", {"executor": {"name": "local"}}),
        ("defaults: [mine]\nexecutor: {tasks: 3}", "executor=slurm", {"executor.tasks": 3}),
        ("defaults: [mine]", "~executor", {"executor": {"name": "local"}}),
        ("defaults: [mine, executor: local]", "", {"executor": {"name": "local"}}),
        ("defaults: [quick, override executor: big]", "", {"executor.partition": "long"}),
        ("defaults: [sized]", "", {"grid.N": [50], "grid.n": 8}),
        ("defaults: [sized]", "grid=large", {"grid.N": [900]}),
        ("defaults: [sized]", "~grid", {"grid.N": [70, 140]}),
        ("defaults: [sized, override grid: large]", "", {"grid.N": [900]}),
        ("defaults: [sized]", "+experiment=short", {"grid.N": [900], "replicates": 3}),
        ("defaults: [quick]", "grid=small grid.k=1", {"grid.N": [50], "grid.k": 1}),
        ("defaults: [quick]", "grid/graph=wide", {"grid.graph": {"kind": "band", "width": 3}}),
        ("defaults: [quick, grid: '???']", "grid=small", {"grid.N": [50]}),
        ("defaults: [quick, optional grid: none]", "", {"grid.N": [70, 140]}),
        ("defaults: [site/home]", "", {"seed": 9, "grid.n": 8, "executor.partition": "long"}),
        ("defaults: [_self_, paper]\nseed: 1", "", {"seed": 5}),
        ("defaults: [../conf/paper.yaml]\nseed: 1", "", {"seed": 1, "replicates": 7}),
    ],
)
def test_what_is_composed(text, overrides, expected):
    config = compose(write("conf/design.yaml", text), overrides.split())
    assert {key: found(config, key) for key in expected} == expected


def test_a_file_extends_the_preset_that_it_hides():
    config = compose(write("conf/quick.yaml", "defaults: [quick]\nseed: 4"))
    assert (config["seed"], found(config, "grid.n")) == (4, 8)


def test_a_preset_takes_the_executor_in_the_current_folder(monkeypatch):
    monkeypatch.chdir("conf")
    assert compose("paper", executor="slurm")["executor"]["account"] == "mylab"
    assert compose("paper")["replicates"] == 1000


@pytest.mark.parametrize(("text", "overrides"), [("seed: 1", ["executor=slurm"]), (FILES["mine.yaml"], [])])
def test_so_does_a_design_in_a_folder_without_executors(monkeypatch, text, overrides):
    monkeypatch.chdir("conf")
    assert compose(write("designs/one.yaml", text), overrides)["executor"]["account"] == "mylab"


def test_a_folder_named_like_a_key_is_no_config_group():
    write("out/old.yaml", "seed: 1")
    assert compose("quick", ["out=runs/new"])["out"] == "runs/new"


def test_it_composes_inside_a_hydra_program():
    import hydra

    with hydra.initialize_config_dir(str(Path("conf").resolve()), version_base="1.3"):
        assert compose("conf/mine.yaml")["executor"]["tasks"] == 200
        assert hydra.compose("paper").replicates == 7


def test_cfg_prints_the_config_that_would_run(cli):
    printed = cli("run", "--config-dir", "conf", "--config-name", "mine", "grid=small", "--cfg", "job")
    config = yaml.safe_load(printed.out)
    assert (config["grid"]["N"], config["executor"]["account"]) == ([50], "mylab")
    design, options = prepare(write("again.yaml", printed.out), [], {})
    expected, expected_options = prepare("conf/mine.yaml", ["grid=small"], {})
    assert (design.config, options) == (expected.config, expected_options)
    assert yaml.safe_load(cli("run", "--config-dir", "conf", "--cfg", "job").out)["replicates"] == 7
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("conf/mine.yaml grid=smal", "Did you mean 'small'"),
        ("conf/mine.yaml executor=bog", "Did you mean 'big'"),
        ("conf/mine.yaml grid=small,large", "add -m"),
        ("quick seed=1,2", "add -m"),
        ("quick -m seed=1,-2", "-2 is below 0"),
        ("quick -m seed=range(20000)", "the limit is"),
        ("quick --config-name mine", "name the design once"),
        ("quick --config-dir absent", "no folder absent"),
        ("paper.yaml", "no design file"),
    ],
)
def test_refusals(cli, words, message):
    printed = cli("run", *words.split())
    assert (printed.status, message in printed.err) == (2, True), printed.err
    assert not Path("runs").exists()


def test_a_multirun_makes_one_run_for_each_value_outside_the_grid(cli):
    words = ["-m", "seed=1,2", "grid.N=3,4", "replicates=5", "report=false", "workers=1", "out=sweep"]
    assert cli("run", PLAIN, *words).status == 0
    assert set(pd.read_csv("sweep/seed=1/summary.csv")["n_obs"]) == {3, 4}
    assert yaml.safe_load(Path("sweep/seed=2/config.yaml").read_text())["seed"] == 2


def test_a_multirun_sweeps_config_groups_and_keeps_an_out_that_varies():
    runs = prepare_each("conf/sized.yaml", ["grid=small,large"], {})
    assert [design.config["grid"]["N"] for design, _ in runs] == [[50], [900]]
    runs = prepare_each(PLAIN, ["seed=1,2", "out=runs/s${seed}"], {})
    assert [options.out.name for _, options in runs] == ["s1", "s2"]


def test_each_row_of_a_data_frame_is_one_scenario():
    scenarios = pd.DataFrame({"N": [3, 4, 4], "shift": [0.0, 1.0, 2.0], "replicates": [5, None, 9]})
    design, _ = prepare(PLAIN, [], {"grid": scenarios, "replicates": 7})
    parts = [(cell.n_obs, cell.shift, count) for cell, _, count in design.parts()]
    assert parts == [(3, 0, 5), (4, 1, 7), (4, 2, 9)]
    with pytest.raises(InputError, match="Did you mean 'shift'"):
        prepare(PLAIN, [], {"grid": scenarios.rename(columns={"shift": "shfit"})})


def test_a_table_may_hold_named_objects_or_their_labels():
    beta = axes.named({"null": np.zeros(2), "one": np.array([1.0, 0.0])})
    scenarios = pd.DataFrame({"beta": [np.array([1.0, 0.0]), "null"]})
    design, _ = prepare(study(axes={"beta": beta}), [], {"grid": scenarios})
    assert [cell.beta for cell in design.cells] == ["one", "null"]


def test_different_objects_in_a_column_get_different_labels():
    column = [np.arange(20), np.arange(20), np.r_[np.arange(19), 0], np.mean, np.median]
    (axis,) = axes_of(pd.DataFrame({"x": column})).values()
    assert len({axis.parse(each) for each in column}) == 4
    assert all(np.array_equal(axis.argument(axis.parse(each)), each) for each in column)


def test_a_study_brings_its_scenarios_and_a_design_overrides_them():
    lines = [
        "import pandas as pd",
        "grid, replicates = pd.DataFrame({'n_obs': [3, 4], 'beta': [[1, 0], [1, 1]]}), 6",
        "def generate(rng, n_obs, beta): return rng.normal(sum(beta), 1, n_obs)",
        "def analyse(x): return {'x': x.mean()}",
    ]
    design, _ = prepare(write("own.py", "\n".join(lines)), [], {})
    assert [(cell.n_obs, cell.beta) for cell in design.cells] == [(3, "1, 0"), (4, "1, 1")]
    assert design.rows == 12 and prepare(write("again.yaml", design.text), [], {})[0].cells == design.cells
    assert [cell.n_obs for cell in prepare("own.py", ["grid.N=9"], {})[0].cells] == [9, 9]


@pytest.mark.skipif(os.name == "nt", reason="needs symbolic links and POSIX paths")
def test_files_may_be_linked_or_named_by_their_absolute_path():
    Path("conf/executor/dask.yaml").symlink_to(Path(write("lab/shared.yaml", "address: tcp://a:1")).resolve())
    assert compose("conf/mine.yaml", ["executor=dask"])["executor"] == {
        "name": "dask",
        "address": "tcp://a:1",
    }
    write("grid/paper.yaml", "seed: 77")
    base = Path(write("grid/base.yaml", "defaults: [paper]\nreplicates: 2")).resolve()
    config = compose(write("conf/design.yaml", f"defaults: ['{base}']"))
    assert (config["seed"], config["replicates"]) == (77, 2)
