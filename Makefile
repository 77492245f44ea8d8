PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

NOTEBOOKS ?= $(wildcard notebooks/*.ipynb)

.PHONY: demo test torch lint docs notebooks wheel-check bench clean

demo: $(VENV)/core.installed
	$(BIN)/alphamp demo

test: $(VENV)/test.installed
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal

# PyTorch's tests skip until this has run.
torch: $(VENV)/core.installed
	$(BIN)/python -m pip install -q torch==2.13.0

lint: $(VENV)/lint.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/pyright --pythonpath $(BIN)/python

docs: $(VENV)/docs.installed
	$(BIN)/mkdocs build --strict

notebooks: $(VENV)/notebooks.installed
	$(BIN)/jupyter-execute --timeout 300 $(NOTEBOOKS)

wheel-check:
	$(PYTHON) .ci/wheel_check.py

# PGMax and dynamax declare TensorFlow packages that the benchmarks do not need.
bench: $(VENV)/bench.installed
	$(BIN)/python -m pip install -q --no-deps pgmax==0.6.1 dynamax==1.0.3
	$(BIN)/python -m benchmarks $(ARGS)

clean:
	rm -rf .venv .venv-* site

$(VENV)/core.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/%.installed: $(VENV)/core.installed
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@
