PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-clients test-oldest test-windows bench

# The demo has an environment of its own, without PyTorch.
demo: .venv-demo/installed
	.venv-demo/bin/rushlight run examples/dqn.py

test: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n auto

# Other libraries, in an environment without PyTorch. This downloads two models (450 MB).
test-clients: .venv-clients/installed .venv/installed
	.venv-clients/bin/pytest tests_clients

# With the lowest version of each package that pyproject.toml allows.
test-oldest: .venv-oldest/installed
	.venv-oldest/bin/pytest -n auto

# Windows' Python and PyTorch, under Wine. tools/windows.py says what to install first.
WINDOWS_TESTS := test_table.py test_platforms.py cli utils serialization \
	engine/cpu/test_list_reader.py engine/ops/test_interop.py engine/ops/test_storage_aliases.py
test-windows:
	$(PYTHON) tools/windows.py -m pytest -q --disable-warnings $(WINDOWS_TESTS:%=tests/%)
	$(PYTHON) tools/windows.py -m rushlight run examples/dqn.py

bench: .venv/installed
	$(BIN)/python benchmarks/run.py $(ARGS)

.venv-demo/installed: EXTRA := examples
.venv/installed: EXTRA := dev
.venv-demo/installed .venv/installed: pyproject.toml
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --editable '.[$(EXTRA)]'
	$(@D)/bin/python -m compileall -q src  # as pip does for packages that are not editable
	touch $@

.venv-oldest/installed: pyproject.toml
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	grep -oE '[[:alnum:]-]+>=[0-9.]+' $< | sed 's/>=/==/' > $(@D)/oldest.txt
	$(@D)/bin/pip install --quiet --disable-pip-version-check --editable '.[dev]' -c $(@D)/oldest.txt
	touch $@

# An empty package named torch comes first, so that pip does not fetch the real one.
.venv-clients/installed: pyproject.toml tests_clients/requirements.txt
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	mkdir -p $(@D)/no-torch
	printf '[project]\nname = "torch"\nversion = "2.13.0"\n' > $(@D)/no-torch/pyproject.toml
	$(@D)/bin/pip install --quiet --disable-pip-version-check $(@D)/no-torch \
		--editable '.[distributed,tensorboard]' --requirement tests_clients/requirements.txt
	touch $@
