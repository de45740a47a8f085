PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo demo-live test lint test-runners benchmarks

demo: .venv/with-base
	$(BIN)/delayed-ops demo --output demo-output

demo-live: .venv/with-base
	$(BIN)/python examples/live_demo.py --output demo-output

test: .venv/with-dev
	$(BIN)/pytest -q -n auto

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-runners:
	$(PYTHON) -m tests.runners.components install
	$(PYTHON) -m tests.runners.components test

benchmarks: .venv/with-benchmarks
	$(BIN)/python -m benchmarks

# Installs the package with one of its extras, once.
.venv/with-%: setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.$(filter-out [base],[$*])'
	touch $@
