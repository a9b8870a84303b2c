PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test soak bench fidelity lint

run: .venv/.run
	$(BIN)/dasgd run quickstart

test: .venv/.test
	$(BIN)/pytest -q -n 2

soak: .venv/.test
	$(BIN)/pip install --quiet torch==2.13.0 transformers
	$(BIN)/pytest -q -n 2 -m long

# TABLES="cluster engines" picks some of the tables.
bench: .venv/.test .peers/.ready
	$(BIN)/pip install --quiet torch==2.13.0
	benchmarks/isolated $(BIN)/python benchmarks/run.py $(TABLES)

fidelity: .venv/.run
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/python benchmarks/exponents.py
	$(BIN)/python benchmarks/fidelity.py

.peers/.ready:
	$(PYTHON) -m venv .peers
	.peers/bin/pip install --quiet torch==2.13.0 numpy pyzmq msgpack ray "dask[distributed]" \
		mpi4py mpich jax simpy scikit-learn numba
	touch $@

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
