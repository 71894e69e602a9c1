PYTHON ?= python3
NEWEST_PYTHON ?= 3.15
BIN := .venv/bin

# Many containers set this. Each command of the tests and benchmarks would then compile its modules anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-oldest test-newest test-cluster test-wheel lint bench

run: .venv/installed
	$(BIN)/simstudy run $(ARGS)

test: .venv/installed-test
	$(BIN)/pytest -q -n 2 $(ARGS)

# The tests with the lowest version of each library that pyproject.toml allows.
test-oldest: .venv/installed-test
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-oldest
	$(BIN)/uv pip install --quiet --python .venv-oldest --resolution lowest-direct --editable ".[test]"
	.venv-oldest/bin/pytest -q -n 2 $(ARGS)

# The tests on the newest Python, given as a version that uv can find or as a path.
test-newest: .venv/installed-test
	$(BIN)/uv venv --quiet --clear --python $(NEWEST_PYTHON) .venv-newest
	$(BIN)/uv pip install --quiet --python .venv-newest --editable ".[test]"
	.venv-newest/bin/pytest -q -n 2 $(ARGS)

# Needs root and Slurm's packages: see docs/cluster.md.
test-cluster: .venv/installed-test .venv/installed-slurm .venv/installed-dask
	tests/cluster/with-slurm $(BIN)/pytest -q -m cluster tests/cluster tests/engine/test_promises.py $(ARGS)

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
