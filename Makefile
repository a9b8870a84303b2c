PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test soak lint

run: .venv/.run
	$(BIN)/dasgd run quickstart

test: .venv/.test
	$(BIN)/pytest -q -n 2

soak: .venv/.test
	$(BIN)/pytest -q -m long

# mypy names a package after its folder, so it reads the checkout through a link named dasgd.
lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	folder=$$(mktemp -d) && ln -s "$(CURDIR)" "$$folder/dasgd" && cd "$$folder" && \
	"$(CURDIR)/$(BIN)/mypy" --config-file dasgd/pyproject.toml \
		--cache-dir "$(CURDIR)/.mypy_cache" dasgd; status=$$?; rm -r "$$folder"; exit $$status

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.test: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[test]"
	touch $@ .venv/.run
