PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test bench

install: .venv/.installed

# torch goes first and alone, so that the pin decides its build and DeepSpeed's set-up finds it.
.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -c constraints.txt torch
	$(BIN)/pip install -c constraints.txt -e ".[dev]"
	touch $@

demo: install
	$(BIN)/cier benchmark --models cier --splits 1 --preset small

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/pytest

bench: install
	$(BIN)/python -m tests.benchmarks.fast_path
	$(BIN)/python -m tests.benchmarks.scoring
