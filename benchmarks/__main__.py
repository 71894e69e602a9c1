"""Run each named benchmark, or all, in a process of its own with one BLAS thread."""

import os
import pkgutil
import platform
import subprocess
import sys

import benchmarks

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

modules = [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]
names = sys.argv[1:] or [name.removeprefix("bench_") for name in modules if name.startswith("bench_")]
print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}", flush=True)
for name in names:
    subprocess.run(
        [sys.executable, "-m", f"benchmarks.bench_{name}"], env=os.environ | ONE_THREAD, check=True
    )
