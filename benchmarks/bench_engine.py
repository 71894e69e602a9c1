"""The engine at scale: many cells and many rows."""

import tempfile
from pathlib import Path

from benchmarks.timing import command, table, under

TRIVIAL = """
axes = {"mean": 0.0}
columns = {"above": bool}
part_blocks, block_size = True, 10_000

def generate(rng, size, mean):
    return rng.random(size) + mean

def analyse(draws):
    return {"above": draws > 0.5}
"""
PLAIN = """
axes = {"N": 10}

def generate(rng, N):
    return rng.normal(size=10)

def analyse(data):
    return {"mean": data.mean()}
"""
SMALLEST = "study: identifiability\ngrid: {n: 6, k: 1, N: 60, graph: path}"


def main(folder: Path) -> None:
    for name, text in {"trivial.py": TRIVIAL, "plain.py": PLAIN, "smallest.yaml": SMALLEST}.items():
        (folder / name).write_text(text)

    def run(design: str, out: str, *overrides: str):
        return command("run", folder / design, f"out={folder / out}", "report=false", *overrides)

    run("smallest.yaml", "compiled", "replicates=10")
    many = "grid.N=range(60,10060)"
    rows = []
    for design in ("smallest.yaml", "plain.py"):
        one_share = run(design, f"start-{design}", many, "replicates=20", "shard=1/10000")
        whole, again = (run(design, f"cells-{design}", many, "replicates=20") for _ in range(2))
        name = "identifiability" if design == "smallest.yaml" else "plain Python"
        rows.append([name, under(one_share.seconds, 5), f"{whole.seconds:.1f} s", under(again.seconds, 5)])
    table("10,000 cells of 20 replicates", ["study", "start and one cell", "whole run", "run again"], rows)

    rows = []
    for name, design, count, limit in [
        ("identifiability", "smallest.yaml", 10**7, 600),
        ("trivial", "trivial.py", 10**7, 600),
        ("trivial", "trivial.py", 10**8, 1000),
    ]:
        out = f"rows-{name}-{count}"
        used = run(design, out, f"replicates={count}", "workers=2")
        files = len(list((folder / out / "replicates").iterdir()))
        rows.append([name, f"{count:,}", f"{used.seconds:.1f} s", under(used.megabytes, limit, " MB"), files])
    table("Many rows on two workers, with the summary", ["study", "rows", "time", "memory", "files"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
