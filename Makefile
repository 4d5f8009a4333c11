PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint pytest bench

install: .venv/.installed

# torch goes first and alone, so that the pin decides its build and DeepSpeed's set-up finds it.
# Compiling every module ahead would double the time, and most are never imported.
.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --no-compile -c constraints.txt torch
	$(BIN)/pip install --no-compile -c constraints.txt -e ".[dev]"
	touch $@

demo: install
	$(BIN)/cier benchmark --models cier --splits 1 --preset small

# Side by side, since mypy alone would leave a core idle for a minute.
test: install
	$(MAKE) --jobs 2 lint pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

pytest: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

# Both sides get the allocator settings of the training process (flows/worker.py).
bench: install
	MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=4294967296 \
		$(BIN)/python -m tests.benchmarks $(ARGS)
