PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest --quiet --dist loadgroup --no-loadscope-reorder

# Lint runs beside the tests.
MAKEFLAGS += --jobs=2
# Or each of the tests' processes would compile the project again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo lint check test quick-tests all-tests soak fuzz bench generated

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

check: lint quick-tests

test: lint all-tests

quick-tests: install
	FEW_SEEDS=1 $(PYTEST) --numprocesses 3 -m 'not broker and not slow'

# Most tests wait on real processes, so eight at a time pays even on two cores.
all-tests: $(VENV)/kafka-classes.jsa
	$(PYTEST) --numprocesses 8

# Brokers start in half the time with it. The tests pass without it too, so a failure here is ignored.
$(VENV)/kafka-classes.jsa: $(VENV)/installed
	-$(BIN)/python -m tests.support.class_archive

soak: install
	$(BIN)/pytest --quiet tests/faults/broken_builds.py
	$(BIN)/python -m tests.faults.soak

fuzz: install
	$(BIN)/python -m tests.fuzz

bench: install
	$(BIN)/python -m benchmarks

generated: install
	$(BIN)/python -m streams.web.api.contracts
	$(BIN)/python -m tests.reference
