# Each target makes the environment that it needs in $(VENV), from $(PYTHON).
PYTHON ?= python3
VENV ?= .venv
PIP_FLAGS ?=
PYTEST_FLAGS ?=
FUZZ_SECONDS ?= 1200
BIN = $(VENV)/bin
INSTALL ?= $(BIN)/python -m pip install --quiet $(PIP_FLAGS)
PYTEST = $(BIN)/python -m pytest -n 2 --dist loadfile $(PYTEST_FLAGS)
# By file, since collecting the other files would import the optional libraries.
CORE_TESTS = $(shell grep -rl --include='test_*.py' pytest.mark.core tests)
# Those of them that depend most on the version of JAX. Jaxprs and programs need jax 0.10.
JAX_TESTS = api/% arrays/% objects/% weights/% format/test_frozen% saving/test_background.py

.PHONY: demo test test-slow test-core test-libraries test-python test-jax test-node test-browser test-torch test-census test-gpu lint docs bench fuzz

demo: $(VENV)/.has-demo
	$(BIN)/python examples/demo.py

test: $(VENV)/.has-test
	$(PYTEST)

test-slow: $(VENV)/.has-test
	$(PYTEST) -m 'slow and not node and not torch'

test-core: $(VENV)/.has-test-core
	$(PYTEST) -m core $(CORE_TESTS)

# The tests that depend most on the version of Python and on those of the libraries.
test-libraries: $(VENV)/.has-test
	$(PYTEST) tests/objects tests/programs tests/source $(wildcard tests/format/test_frozen*.py) \
		tests/arrays/test_leaves.py tests/arrays/test_jax_internals.py tests/saving/test_background.py
	$(PYTEST) -m slow tests/zoo tests/source $(addprefix tests/objects/test_,real_models.py \
		notebooks.py fingerprints.py)

test-python: $(VENV)/.has-test-core
	$(PYTEST) -m core $(filter tests/objects/% tests/format/test_frozen%,$(CORE_TESTS))

test-jax: $(VENV)/.has-test
	$(PYTEST) $(filter-out %/test_jaxprs.py,$(filter $(addprefix tests/,$(JAX_TESTS)),$(CORE_TESTS)))

test-node: $(VENV)/.has-test
	npm install --prefix conformance/js --no-audit --no-fund
	npm install --prefix tests/storage/azurite --no-audit --no-fund --ignore-scripts
	$(PYTEST) -m node --dist worksteal

test-browser: $(VENV)/.has-test $(VENV)/.has-browser
	$(PYTEST) -m browser

test-torch: $(VENV)/.has-test $(VENV)/.has-torch
	$(PYTEST) -m torch tests/weights tests/foreign

test-census: $(VENV)/.has-test
	$(BIN)/python -m pytest -m census tests/objects/trust

test-gpu: $(VENV)/.has-test
	JAX_PLATFORMS=cuda,cpu XLA_PYTHON_CLIENT_PREALLOCATE=false $(PYTEST) -m '' $(CORE_TESTS) tests/gpu

lint: $(VENV)/.has-test $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# mkdocstrings looks for ruff on the PATH, to wrap long signatures.
docs: $(VENV)/.has-docs
	PATH="$(abspath $(BIN)):$$PATH" mkdocs build --strict

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(BENCH_FLAGS)

fuzz: $(VENV)/.has-test $(VENV)/.has-fuzz
	$(BIN)/python fuzz/run.py --seconds $(FUZZ_SECONDS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable ".[$*]"
	touch $@
