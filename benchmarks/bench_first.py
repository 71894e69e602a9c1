"""The first command of each kind, which must compile its kernels, beside the second."""

import runpy
import tempfile
from contextlib import chdir
from pathlib import Path

from benchmarks.timing import command, table, under

COMMANDS = [
    "check data/survey.csv -k 3 --edges x1~~x2,x4~~x5",
    "fit factor data/survey.csv -k 3",
    "run quick report=false overwrite=true",
]

if __name__ == "__main__":
    rows, make_data = [], Path("examples/make_data.py").resolve()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        runpy.run_path(str(make_data), run_name="__main__")
        for number, typed in enumerate(COMMANDS):
            cache = {"NUMBA_CACHE_DIR": f"{folder}/cache{number}"}
            first, second = (command(*typed.split(), env=cache).seconds for _ in range(2))
            rows.append([f"`{typed}`", f"{first:.1f} s", f"{second:.1f} s", under(first - second, 4.5)])
    table("With an empty cache", ["command", "first", "second", "wait for the compiler"], rows)
