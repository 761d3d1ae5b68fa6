PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test

demo: .venv/has-all
	$(BIN)/actuo demo

test: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# `.venv/has-EXTRA` marks that the package is installed with that extra.
.venv/has-%: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[$*]"
	touch $@
