PYTHON ?= python3
PORT ?= 8700
SEED ?= 1
BIN := .venv/bin
# The demo's jobs find scikit-learn through this PATH, which a local cluster passes on.
ACTIVE := PATH="$(CURDIR)/$(BIN):$$PATH"
INSTALL := $(BIN)/uv pip install --quiet --system-certs --python .venv --compile-bytecode --constraint requirements-dev.txt
COMPILE := $(BIN)/uv pip compile --quiet --system-certs --universal --python-version 3.11 --no-header --no-annotate pyproject.toml
# The checks load Django's settings, which would otherwise create the default home.
SCRATCH := JCS_HOME="$(CURDIR)/.venv/scratch-home"
CLIENT_MYPY := $(BIN)/mypy --config-file client/pyproject.toml
# tests/conftest.py groups the tests and orders them.
PYTEST := $(BIN)/pytest --dist loadgroup --no-loadscope-reorder
DEMO_HOME := $(or $(JCS_HOME),$(CURDIR)/.demo)

.PHONY: demo up test lint test-slow test-clusters test-thorough test-compose test-install test-faults bench requirements

demo: .venv/.demo-installed
	@$(ACTIVE) JCS_HOME="$(DEMO_HOME)" $(BIN)/python examples/demo.py "$(DEMO_HOME)"

up: .venv/.demo-installed
	@$(ACTIVE) $(BIN)/jcs up --home "$(DEMO_HOME)" --port $(PORT)

test: lint
	$(PYTEST) --numprocesses 2

lint: .venv/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(SCRATCH) $(BIN)/mypy
	$(CLIENT_MYPY) --platform win32 --cache-dir .mypy_cache/win32
	$(CLIENT_MYPY) --platform darwin --cache-dir .mypy_cache/darwin
	$(BIN)/lint-imports
	$(SCRATCH) $(BIN)/python -W ignore::RuntimeWarning manage.py makemigrations --check --dry-run

test-slow: .venv/.dev-installed
	$(PYTEST) -m 'slow and not clusters and not thorough' --numprocesses 2

test-clusters: .venv/.dev-installed
	$(BIN)/python -m tests.lab.install
	$(PYTEST) -m 'clusters and not thorough' --numprocesses 2 --timeout 600

test-thorough: .venv/.dev-installed
	$(BIN)/python -m tests.lab.install
	$(PYTEST) -m thorough --numprocesses 2 --timeout 600

test-compose: .venv/.dev-installed
	$(BIN)/python -m tests.lab.install
	$(BIN)/pytest -m compose

test-install: .venv/.dev-installed
	$(BIN)/pytest -m 'install and not thorough' --numprocesses 2

test-faults: .venv/.dev-installed
	$(BIN)/python -m tests.lab.install
	$(BIN)/python -m tests.faults --seed $(SEED)

bench: .venv/.dev-installed
	$(BIN)/python -m tests.lab.install
	$(BIN)/python -m benchmarks.local
	$(BIN)/python -m benchmarks.slurm
	$(BIN)/python -m benchmarks.environments
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.bulk
	$(BIN)/python -m benchmarks.footprint
	$(BIN)/python -m benchmarks.recovery
	$(BIN)/python -m benchmarks.backlog
	$(BIN)/python -m benchmarks.replay
	$(BIN)/python -m benchmarks.lists
	$(BIN)/python -m benchmarks.transfers
	$(BIN)/python -m benchmarks.memory
	$(BIN)/python -m benchmarks.sessions
	$(BIN)/python -m benchmarks.measuring
	$(BIN)/python -m benchmarks.search
	$(BIN)/python -m benchmarks.metrics
	$(BIN)/python -m benchmarks.gateway
	$(BIN)/python -m benchmarks.gateway_memory

requirements: .venv/.dev-installed
	$(COMPILE) --all-extras --output-file requirements-dev.txt
	$(COMPILE) --constraint requirements-dev.txt --output-file requirements.txt

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("JCS needs Python 3.11 or later: make PYTHON=…")'
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

$(BIN)/uv: | .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements-dev.txt uv

.venv/.demo-installed: .venv/pyvenv.cfg pyproject.toml requirements-dev.txt | $(BIN)/uv
	$(INSTALL) --editable '.[demo]'
	@touch $@

.venv/.dev-installed: .venv/pyvenv.cfg pyproject.toml requirements-dev.txt | $(BIN)/uv
	$(INSTALL) --editable '.[demo,dev]'
	@touch $@ .venv/.demo-installed
