PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
PYTEST := -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-long test-torch test-core test-oldest test-install coverage lint bench site install

demo: $(READY)
	$(BIN)/python examples/demo.py

test: $(READY)
	$(BIN)/python $(PYTEST) -m "not long" $(ARGS)

test-long: $(READY)
	$(BIN)/python $(PYTEST) -m long $(ARGS)

# make test-torch TORCH=2.16.0
test-torch: OTHER := .venvs/torch-$(TORCH)
test-torch:
	@test -n "$(TORCH)" || { echo "name a version: make test-torch TORCH=2.16.0"; exit 2; }
	$(PYTHON) -m venv $(OTHER)
	$(OTHER)/bin/python -m pip install --quiet uv
	$(OTHER)/bin/uv pip install --quiet --python $(OTHER) "torch==$(TORCH)" --editable ".[dev]"
	$(OTHER)/bin/python $(PYTEST) $(ARGS)

# make test-core PYTHON=python3.10. Without torch, the tests that need it are skipped.
test-core: OTHER := .venvs/core
test-core: CORE := algebra prover ledger regions explain env shapes testing examples abuse test_imports.py test_moved.py
test-core:
	$(PYTHON) -m venv --clear $(OTHER)
	$(OTHER)/bin/python -m pip install --quiet --editable . hypothesis numpy pytest $(WITH)
	$(OTHER)/bin/python -m pytest $(addprefix tests/,$(CORE)) $(ARGS)

# The least versions that pyproject.toml allows. They need Python 3.10 or 3.11.
test-oldest:
	$(MAKE) test-core WITH='sympy==1.13.0 z3-solver==4.12.4 ipywidgets==8.0.0 matplotlib==3.7.0 "numpy<2"'

coverage: $(READY)
	$(BIN)/python $(PYTEST) --cov $(ARGS)

test-install: $(READY)
	$(BIN)/python -m tests.installs

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[bench]"
	$(BIN)/python -m benchmarks $(ONLY)

site: $(READY)
	$(BIN)/mkdocs build --strict

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
