PYTHON ?= python3
BIN := .venv/bin
# A command that wraps whatever starts Ray, such as one that gives it a network namespace.
RUN ?=

.PHONY: install demo test test-unit lint test-faults test-install bench

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile -c constraints.txt torch
	DS_BUILD_OPS=0 $(BIN)/pip install --quiet --no-compile -c constraints.txt -e '.[dev]'
	$(BIN)/python -W ignore -m compileall -qq -j0 .venv/lib || true # on all cores, unlike pip; some files are for other Pythons
	touch $@

demo: install
	$(RUN) $(BIN)/m2scale demo

test: lint
	OMP_NUM_THREADS=1 $(RUN) $(BIN)/pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder

test-unit: install
	OMP_NUM_THREADS=1 $(RUN) $(BIN)/pytest --numprocesses=2 --dist=loadfile -m 'not slow and not integration' \
		tests/unit tests/packs --ignore-glob='*_learning.py'

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-faults: install
	$(RUN) $(BIN)/pytest -m slow tests/distributed tests/unit/test_similarity.py

test-install: install
	M2SCALE_TEST_RUN='$(RUN)' $(BIN)/pytest -m slow tests/packaging

bench: install
	$(BIN)/python -m benchmarks.peers.install
	$(RUN) $(BIN)/python -m benchmarks $(ARGS)
