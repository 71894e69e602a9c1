"""The preset `classification`, as a whole command."""

import tempfile

from benchmarks import timing


def main():
    with tempfile.TemporaryDirectory() as folder:
        timing.command("run", "classification", "replicates=1", "report=false", f"out={folder}/compiled")
        seconds = timing.command("run", "classification", "workers=2", f"out={folder}/run").seconds
    line = ["`classification`", timing.under(seconds, 120)]
    timing.table("The preset on two cores, with the report", ["Preset", "Time"], [line])


if __name__ == "__main__":
    main()
