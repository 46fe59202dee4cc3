PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: install demo test test-unit lint docs

install: .venv/installed

# PyBullet is compiled from source. CPPFLAGS drops its debug information and keeps its optimisation, which CFLAGS would replace.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	CPPFLAGS="-g0 -w" $(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/sensorimotor run objects
	$(BIN)/sensorimotor run pga-demo

test: install
	$(PYTEST)

test-unit: install
	$(PYTEST) tests/unit

docs: install
	$(BIN)/python docs/make_config.py > docs/config.md
	$(BIN)/python docs/make_api.py > docs/api.md

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
