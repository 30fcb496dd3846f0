PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test bench

# The demo has an environment of its own, without PyTorch.
demo: .venv-demo/installed
	.venv-demo/bin/rushlight run examples/dqn.py

test: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n auto

bench: .venv/installed
	$(BIN)/python benchmarks/run.py $(ARGS)

.venv-demo/installed: EXTRA := examples
.venv/installed: EXTRA := dev
.venv-demo/installed .venv/installed: pyproject.toml
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --editable '.[$(EXTRA)]'
	$(@D)/bin/python -m compileall -q src  # as pip does for packages that are not editable
	touch $@
