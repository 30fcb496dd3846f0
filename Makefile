PYTHON ?= python3
BIN := .venv/bin
QUIET := --quiet --disable-pip-version-check

.PHONY: demo test test-clients test-vision test-oldest test-windows bench

# The demo has an environment of its own, without PyTorch.
demo: .venv-demo/installed
	.venv-demo/bin/rushlight run examples/dqn.py

test: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n auto

# Other libraries, in an environment without PyTorch. This downloads pretrained models. Libraries
# take other paths where mpi4py is present, so it runs twice; MPI=with or MPI=without picks one.
MPI := without with
test-clients: .venv-clients/installed .venv/installed
ifneq ($(filter without,$(MPI)),)
	.venv-clients/bin/pip uninstall $(QUIET) --yes mpi4py
	.venv-clients/bin/pytest tests_clients $(ARGS)
endif
ifneq ($(filter with,$(MPI)),)
	.venv-clients/bin/rushlight install $(QUIET) --editable '.[distributed]'
	.venv-clients/bin/pytest tests_clients $(ARGS)
endif

# The part of that which CI has time for: torchvision alone, with no model to download.
test-vision: .venv-vision/installed .venv/installed
	.venv-vision/bin/pytest tests_clients -m quick -k 'vision. or absent'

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
	$(@D)/bin/pip install $(QUIET) --editable '.[$(EXTRA)]'
	$(@D)/bin/python -m compileall -q src  # as pip does for packages that are not editable
	touch $@

.venv-oldest/installed: pyproject.toml
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	grep -oE '[[:alnum:]-]+>=[0-9.]+' $< | sed 's/>=/==/' > $(@D)/oldest.txt
	$(@D)/bin/pip install $(QUIET) --editable '.[dev]' -c $(@D)/oldest.txt
	touch $@

.venv-clients/installed: CLIENTS := '.[tensorboard]' --requirement tests_clients/requirements.txt
.venv-vision/installed: CLIENTS := . torchvision pytest --constraint tests_clients/requirements.txt
.venv-clients/installed .venv-vision/installed: pyproject.toml tests_clients/requirements.txt
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install $(QUIET) --editable .
	$(@D)/bin/rushlight install $(QUIET) --editable $(CLIENTS)
	touch $@
