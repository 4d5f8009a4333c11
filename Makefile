PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: install demo test test-all test-gpu lint pytest bench

EXTRAS_tests := [dev,dask]
EXTRAS_all := [dev,dask,spark]

install: .venv/.for-use

# uv installs in half of pip's time. Left uncompiled, every command takes several times as long to
# start wherever Python may not write bytecode. Some packages ship files that do not compile.
.venv/.for-%: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python -c constraints.txt -e ".$(EXTRAS_$*)"
	$(BIN)/python -W ignore -m compileall -qq -j 0 -x '/tests?/' .venv/lib || true
	touch $@

# One epoch of the preset's two, so that two slow cores finish within 5 minutes.
demo: install
	$(BIN)/cier benchmark --models cier --splits 1 --preset small --summary --set epochs=1 \
		--set calibrated_judge=false --set steerability_rows=30 --set ranked_users=5

# Side by side, since mypy alone would leave a core idle for a minute.
test: .venv/.for-tests
	$(MAKE) --jobs 2 lint pytest

lint: .venv/.for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

pytest: .venv/.for-tests
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder \
		-m "not slow"

test-all: .venv/.for-all test
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 -m slow

# The oracle, every model's contract, resuming and two ranks, on CUDA.
test-gpu: .venv/.for-tests
	TEST_DEVICE=cuda $(BIN)/pytest tests/cier/test_cuda.py tests/cier/training/test_resume.py \
		tests/cier/training/test_ranks.py tests/cier/training/test_memory.py \
		tests/cier/models/test_contract.py tests/cier/models/test_cier_against_oracle.py

# Both sides get the allocator settings of the training process (cier/processes/worker.py).
bench: .venv/.for-all
	MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=4294967296 \
		$(BIN)/python -m tests.benchmarks $(ARGS)
