PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test lint wheel bench lowest

demo: $(VENV)/.demo
	$(BIN)/streamsel demo

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: $(VENV)/.dev
	$(BIN)/python .ci/check_wheel.py

bench: $(VENV)/.dev $(VENV)/.peers
	$(BIN)/python -m bench $(ARGS)

# The tests on the lowest versions that pyproject.toml allows. torch stays at its pin, as its old
# builds weigh gigabytes, and scikit-learn 1.8 cannot read the names of a later polars' columns.
lowest:
	$(PYTHON) -m venv $(VENV)-lowest
	grep -oE '"[a-z][][a-z0-9-]*>=[0-9.]+' pyproject.toml | grep -vE '^"(torch|setuptools|online-fdr)>' \
		| sed -E 's/^"//; s/\[.*\]//; s/>=/==/' > $(VENV)-lowest/lowest.txt
	$(VENV)-lowest/bin/pip install --quiet --constraint constraints.txt \
		--constraint $(VENV)-lowest/lowest.txt --editable ".[dev]" "polars<1.40"
	$(VENV)-lowest/bin/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra of pyproject.toml. Without `compat`, a clone named streamsel would hide
# the package from a program in the folder above it.
$(VENV)/.demo $(VENV)/.dev $(VENV)/.peers: $(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable ".[$*]" --config-settings editable_mode=compat
	touch $@
