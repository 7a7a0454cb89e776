PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test lint soak fuzz bench generated

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@

demo: install
	$(BIN)/fiscalstream dev --demo

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Most tests wait on real processes, so three at a time pays even on two cores.
test: lint
	$(BIN)/pytest --numprocesses 3 --dist loadfile

soak: install
	$(BIN)/python -m tests.faults.soak

fuzz: install
	$(BIN)/python -m tests.fuzz

bench: install
	$(BIN)/python -m benchmarks

generated: install
	$(BIN)/python -m streams.web.api.contracts
	$(BIN)/python -m tests.reference
