PYTHON ?= python$(shell cat .python-version)
CORES ?= all
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint envs/constraints.txt
# The tests start hundreds of processes, which must not each compile the package, nor compete with their threads.
PYTEST := PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(BIN)/pytest --dist loadgroup

.PHONY: demo test test-quick test-system test-lowest bench

demo: .venv/installed
	$(BIN)/snakemake all --configfile workflow/configs/demo.yaml --cores $(CORES) --quiet rules host
	@echo "Open results/report.html"

test: .venv/installed-dev node_modules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	npm run --silent lint
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(PYTEST) --numprocesses 2

# For use while working: no type check, and no test that takes over a second.
test-quick: .venv/installed-dev
	$(BIN)/ruff check .
	$(PYTEST) --numprocesses 2 -m "not slow and not system"

# A third process uses the time in which another waits for SLURM or pip.
test-system: .venv/installed-dev
	$(PYTEST) --numprocesses 3 -m system

# The main job with the lowest version of each dependency. It needs uv, and fetches several GB.
test-lowest:
	uv venv --clear --python $(PYTHON) build/lowest
	uv pip install --python build/lowest --resolution lowest-direct --only-binary :all: \
		--no-binary connection-pool --no-binary immutables --no-binary pyedflib --requirements pyproject.toml
	uv pip install --python build/lowest pytest pytest-xdist hypothesis playwright
	PYTHONPATH=src build/lowest/bin/pytest -m "" tests/workflow/test_workflow.py tests/inference/test_model.py

# Without the pins, since mne-features needs Numba, which lags behind NumPy.
bench: .venv/installed-dev
	$(BIN)/pip install --quiet --editable '.[bench]'
	$(BIN)/python -m benchmarks $(BENCH)

node_modules: package-lock.json
	npm ci --no-audit --no-fund
	touch $@

.venv/installed: pyproject.toml envs/constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

# The last two are the oracle for `score`. The tests use none of their many dependencies.
.venv/installed-dev: .venv/installed
	$(INSTALL) --editable '.[dev,mlflow]'
	$(INSTALL) --no-deps szcore-evaluation epilepsy2bids
	touch $@
