PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint bench clean

demo: $(VENV)/core.installed
	$(BIN)/alphamp demo

test: $(VENV)/test.installed
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/lint.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python

# PGMax and dynamax declare TensorFlow packages that the benchmarks do not need.
bench: $(VENV)/bench.installed
	$(BIN)/python -m pip install -q --no-deps pgmax==0.6.1 dynamax==1.0.3
	$(BIN)/python -m benchmarks $(ARGS)

clean:
	rm -rf .venv .venv-*

$(VENV)/core.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/%.installed: $(VENV)/core.installed
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@
