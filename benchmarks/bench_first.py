"""The first command of each kind, which must compile its kernels, beside the second."""

import runpy
import tempfile
from contextlib import chdir
from pathlib import Path

from benchmarks.timing import command, table, under

# Each with the seconds that its first use may take, on the machine of docs/speed.md.
COMMANDS = {
    "check data/survey.csv -k 3 --edges x1~~x2,x4~~x5": 4.1,
    "fit factor data/survey.csv -k 3": 4.2,
    "run quick report=false overwrite=true": 3.7,
    "fit mixture data/firms.csv --columns growth,margin": 3.2,
}

if __name__ == "__main__":
    rows, make_data = [], Path("examples/make_data.py").resolve()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        runpy.run_path(str(make_data), run_name="__main__")
        for number, (typed, target) in enumerate(COMMANDS.items()):
            cache = {"NUMBA_CACHE_DIR": f"{folder}/cache{number}"}
            first, second = (command(*typed.split(), env=cache).seconds for _ in range(2))
            rows.append([f"`{typed}`", under(first, target), f"{second:.1f} s"])
    table("With an empty cache", ["command", "first", "second"], rows)
