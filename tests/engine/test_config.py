from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from simstudy import InputError
from simstudy.api.preparing import prepare
from simstudy.engine.design import axes
from simstudy.engine.design.config import compose
from simstudy.engine.design.overrides import Override, read_override
from simstudy.engine.design.presets import presets
from simstudy.engine.design.study import key
from tests.engine.toys import PLAIN, assert_same, run, study


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return name


def design(source, *overrides, **settings):
    return prepare(source, overrides, settings)[0]


def ids(source, *overrides, **settings):
    return [key(cell) for cell in design(source, *overrides, **settings).cells]


@pytest.mark.parametrize(
    ("typed", "levels"),
    [
        ("grid.N=[10,20]", [10, 20]),
        ("grid.N=10,20", [10, 20]),
        ("grid.N=range(10,40,10)", [10, 20, 30]),
        ("+grid.N=10", [10]),
        ("grid.n_obs=1e2", [100]),
        ("grid={N:[7,7,8]}", [7, 8]),
        ("~grid.N", [5, 9]),
    ],
)
def test_overrides_are_typed_as_in_hydra(typed, levels):
    assert [cell.n_obs for cell in design(PLAIN, "grid.N=3", typed).cells] == levels


def test_a_file_extends_a_preset():
    config = compose(write("mine.yaml", "defaults: [quick]\nreplicates: 7\ngrid: {N: [33]}"))
    assert config["grid"] == [compose("quick")["grid"][0] | {"N": [33]}]
    assert (config["replicates"], config["out"]) == (7, "runs/mine")


def test_a_file_extends_its_neighbour_and_picks_an_executor():
    write("designs/base.yaml", f"study: {PLAIN}\nseed: 5\ngrid: [{{N: 3}}, {{N: 4}}]")
    write("designs/config.yaml", "defaults: [base, executor: slurm]\nexecutor: {tasks: 3}\ngrid: {shift: 1}")
    found, options = prepare("designs/config.yaml", ["executor.time=12:00:00"], {})
    assert [(cell.n_obs, cell.shift) for cell in found.cells] == [(3, 1), (4, 1)]
    assert found.seed == 5
    assert [options.executor[name] for name in ("name", "tasks", "time")] == ["slurm", 3, "12:00:00"]


def test_grids_merge_their_cells_and_share_overrides():
    grids = [{"N": [3, 4], "method": "mean"}, {"N": 4, "method": ["median", "mean"]}]
    cells = design({"study": PLAIN, "grid": grids}, "grid.shift=2").cells
    found = {(cell.n_obs, cell.shift): [arm.method for arm in arms] for cell, arms in cells.items()}
    assert found == {(3, 2): ["mean"], (4, 2): ["mean", "median"]}


def test_a_study_that_is_named_by_an_override_brings_its_own_grid():
    found, options = prepare(None, [f"study={PLAIN}"], {})
    assert [*map(key, found.cells)] == ids(PLAIN) and options.out == Path("runs/plain")
    assert ids(None, "study=identifiability") == ids("paper")


def test_interpolation():
    file = write("mine.yaml", f"study: {PLAIN}\nreplicates: ${{grid.N}}\ngrid: {{N: 12}}")
    assert design(file, "grid.N=30").replicates == 30


def test_every_problem_is_listed_at_once_before_any_work(cli):
    words = "replicats=5 seed=-1 grid.shft=1 grid.N=2.5 grid.method=meen N=4 executor=slurm executor.taks=2"
    printed = cli("run", PLAIN, *words.split(), "executor.time=soon", "shard=3/2")
    assert printed.status == 2
    assert "9 problems" in printed.err
    for hint in ("'replicates'?", "'shift'?", "'mean'?", "'grid.N'?", "'tasks'?", "whole number", "I/M"):
        assert hint in printed.err
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must hold keys"),
        ("- a\n- b", "must hold keys"),
        ("grid: [1", "cannot be read"),
        ("seed: 010", "line 1: YAML does not read 010"),
        ("seed: 1\nexecutor: {name: slurm, time: 12:00:00}", "line 2: YAML does not read 12:00:00"),
        ("seed: 1\nseed: 2", "'seed' is given twice"),
        ("grid: 3", "grid must map"),
        ("grid: &a [*a]", "more than"),
        ("defaults: [quik]", "Did you mean 'quick'"),
        ("defaults: [mine]", "extends itself"),
        ("seed: ${nothing}", "nothing"),
        (f"study: {PLAIN}\nsead: 1", "Did you mean 'seed'"),
        (f"study: {PLAIN}\ngrid: {{N: []}}", "at least one value"),
        (f"study: {PLAIN}\nexecutor: slurn", "Did you mean 'slurm'"),
        (f"study: {PLAIN}\nexecutor: dask", "address"),
        (f"study: {PLAIN}\nexecutor: slurm\nshard: 1/2", "leave out `shard`"),
    ],
)
def test_bad_files(text, message, monkeypatch):
    monkeypatch.setattr("simstudy.engine.design.yamls.MAX_VALUES", 1000)
    with pytest.raises(InputError, match=message):
        design(write("mine.yaml", text))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["quik"], "Did you mean 'quick'"),
        (["absent.yaml"], "no design file"),
        ([PLAIN, "grid.N=[1,"], "cannot read"),
        ([PLAIN, "replicates"], "cannot read"),
        ([PLAIN, "N=100,200"], "did you mean 'grid.N'"),
        ([PLAIN, "seed=1,2"], "add -m"),
        ([PLAIN, "grid.N=range(1,3000)", "grid.shift=range(1,3000)"], "the limit is"),
        ([PLAIN, "grid.N=range(50,100,0)"], "step of a range cannot be 0"),
        ([PLAIN, "grid.shift=range(0.5,1.5,0)"], "step of a range cannot be 0"),
        ([PLAIN, "grid.shift=interval(0,1)"], "list the levels"),
        ([PLAIN, "grid.σ=3"], "unknown axis 'σ'"),
        ([PLAIN, "exclude=N > 0"], "no cell is left"),
        ([PLAIN, "exclude=method == mean"], "A label needs quotes"),
        ([PLAIN, "exclude=N > 5 & shift > 0"], "may use only"),
        ([PLAIN, "exclude=N = 5"], "cannot read"),
        ([PLAIN, "exclude=N"], "not true or false"),
        ([PLAIN, "exclude=method > 1"], "cannot be evaluated"),
        ([PLAIN, "grid.replicates=0"], "grid.replicates: 0 is below 1"),
        ([PLAIN, "timeout=0"], "timeout: 0 is outside"),
        (["--dry"], "No such option"),
    ],
)
def test_bad_commands(cli, words, message):
    printed = cli("run", *words)
    assert printed.status == 2
    assert message in printed.err


def test_every_preset_is_a_valid_design():
    assert all(design(name).rows for name in presets())


def test_cell_ids_ignore_spelling_methods_and_new_axes():
    assert ids(PLAIN, "grid.shift=0.3") == ids(PLAIN, "grid.method=median", grid={"shift": 0.1 + 0.2})
    assert ids(PLAIN, "grid.shift=1") == ids(PLAIN, "grid.shift=1.0") != ids(PLAIN)
    assert ids(study(axes={"a": [1, 2]})) == ids(study(axes={"new": "usual", "a": [1, 2]}))


def test_the_stored_config_runs_to_the_same_rows_from_anywhere(monkeypatch):
    write(
        "mine.py",
        "from simstudy.engine.design.axes import Axis, kinds, text\n"
        "axes = {'matrix': kinds({'given': {'rows': Axis(list, str)}}), 'label': text()}\n"
        "def generate(rng, matrix): return rng.normal() + matrix.options['rows'][-1][-1]\n"
        "def analyse(x): return {'x': x}\n",
    )
    rng = np.random.default_rng(1)
    rows = rng.normal(size=(110, 110)) * 10.0 ** rng.integers(-20, 20, (110, 110))
    labels = ["695e0514", "010", "no", "null", "1e3", "12:00:00", "2020-01-01", "é: #x", r"\${x}"]
    grid = {"matrix": {"kind": "given", "rows": rows}, "label": labels}
    first = run({"study": "mine.py", "grid": grid}, "first", replicates=3).path.resolve()
    monkeypatch.chdir(first)
    second = run("config.yaml", first.parent / "second", replicates=3).path
    assert_same(first, second)
    assert run(first, first, replicates=3).computed == 0


def test_levels_that_share_a_label_are_told_apart():
    shapes = axes.kinds({"band": {"width": axes.whole(2)}})
    levels = [{"kind": "band", "width": width, "name": "mine"} for width in (3, 4)]
    cells = design(study(axes={"shape": shapes}), grid={"shape": levels}).cells
    assert len({cell.shape.label for cell in cells}) == 2


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("grid.σ=3", 3),
        ("grid.label=é,наш,'a, β'", ["é", "наш", "a, β"]),
        ("grid.graph={kind:band,name:'ширина 3'}", {"kind": "band", "name": "ширина 3"}),
        ("executor.partition=a,b", "a,b"),
        ("executor.time=UNLIMITED", "UNLIMITED"),
        ("executor.sbatch.exclude=node[01-03],gpu7", "node[01-03],gpu7"),
        ("executor.sbatch.constraint=a|b", "a|b"),
        ("executor.sbatch.requeue=false", False),
        ("executor.sbatch.mail-type=[END,FAIL]", ["END", "FAIL"]),
        ("executor.account=0123", "0123"),
        ("executor.account=null", None),
        ("out=runs/50%, dès", "runs/50%, dès"),
        ("exclude=N <= n or k == 2", "N <= n or k == 2"),
    ],
)
def test_what_an_override_means(typed, value):
    assert read_override(typed) == Override(typed.partition("=")[0], value)


def test_files_in_defaults_are_read_like_any_other():
    write("site/cluster.yaml", "executor: {name: slurm, time: 12:00:00}")
    with pytest.raises(InputError, match=r"cluster.yaml, line 1: YAML does not read 12:00:00"):
        compose(write("mine.yaml", "defaults: [site/cluster]"))
    write("site/cluster.yaml", "study: s.py\nprecision: 1e-2\nexecutor: {name: slurm, sbatch: {qos: a}}")
    config = compose(write("mine.yaml", "defaults: [site/cluster]\nexecutor: {sbatch: {gres: b}}"))
    assert (config["study"], config["precision"]) == (str(Path("site/s.py").resolve()), 0.01)
    assert (config["executor"]["name"], config["executor"]["sbatch"]) == ("slurm", {"qos": "a", "gres": "b"})


def test_defaults_that_come_round_again_are_named():
    write("a.yaml", "defaults: [b]")
    write("b.yaml", "defaults: [a]")
    with pytest.raises(InputError, match=r"extends itself, through b.yaml, a.yaml"):
        compose("a.yaml")


def test_exclude_leaves_out_cells_that_would_refuse_the_grid():
    grid = {"n": [6, 12], "k": 1, "N": [10, 20], "method": ["wald", "pooled"]}
    with pytest.raises(InputError, match="N=10 must be greater than n=12"):
        design({"grid": grid})
    found = design({"grid": grid, "exclude": ["N <= n", "method == 'wald' and N > 10"]})
    kept = {(cell.n, cell.n_obs): [arm.method for arm in arms] for cell, arms in found.cells.items()}
    assert kept == {(6, 10): ["wald", "pooled"], (6, 20): ["pooled"], (12, 20): ["pooled"]}
    assert design(write("again.yaml", found.text)).cells == found.cells


def test_exclude_sees_what_the_study_fills_in():
    grid = {"k": 1, "loadings": {"matrix": [[0.7]] * 6}, "N": [5, 50]}
    assert [cell.n_obs for cell in design({"grid": grid, "exclude": "N <= n"}).cells] == [50]


def test_a_grid_has_its_own_replicates():
    grids = [{"N": [3, 4], "method": "mean"}, {"N": 4, "method": ["mean", "median"], "replicates": 7}]
    found = design({"study": PLAIN, "replicates": 30, "grid": grids})
    parts = [(cell.n_obs, [arm.method for arm in arms], count) for cell, arms, count in found.parts()]
    assert parts == [(3, ["mean"], 30), (4, ["mean"], 30), (4, ["median"], 7)]
    assert design(write("again.yaml", found.text)).rows == found.rows == 67


def test_sweeping_an_axis_that_no_cell_uses_is_refused_unless_inherited(monkeypatch, tmp_path):
    def resolve(cell):
        return cell | {"width": None} if cell["shape"] == "given" else cell

    width = replace(axes.real(1), if_ignored="it has a width of its own")
    toy = study(axes={"shape": axes.text("given"), "width": width}, resolve=resolve)
    with pytest.raises(InputError, match=r"grid.width has several levels.*width of its own"):
        design(toy, "grid.width=1,2")
    assert len(ids(toy, "grid.width=1,2", "grid.shape=given,round")) == 3
    monkeypatch.setattr("simstudy.engine.design.config.CONF", tmp_path)
    write(tmp_path / "preset.yaml", "seed: ${replicates}\nreplicates: 5\ngrid: {width: [1, 2]}")
    inherited = design(write("own/mine.yaml", "defaults: [preset]"), study=toy)
    assert len(inherited.cells) == 1 and "width" not in inherited.config["grid"]


def test_one_combination_may_stand_for_several_cells():
    toy = study(axes={"draw": axes.whole(None)}, resolve=lambda cell: [{"draw": i} for i in (1, 2, 3)])
    assert [cell.draw for cell in design(toy).cells] == [1, 2, 3]
