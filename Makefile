PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-cluster test-wheel lint bench

run: .venv/installed
	$(BIN)/simstudy run $(ARGS)

test: .venv/installed-test
	$(BIN)/pytest -q -n 2 $(ARGS)

# Needs root and Slurm's packages: see docs/cluster.md.
test-cluster: .venv/installed-test .venv/installed-slurm .venv/installed-dask
	tests/cluster/with-slurm $(BIN)/pytest -q -m cluster tests/cluster $(ARGS)

# Builds a wheel, installs it elsewhere, and uses every preset and command.
test-wheel:
	tests/installed.sh $(PYTHON)

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

.venv/installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
