PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

# The CUDA version of the driver, if it has a GPU to offer.
CUDA := $(shell nvidia-smi -L 2>/dev/null | grep -q '^GPU' && nvidia-smi | sed -n 's/.*CUDA Version: *\([0-9]*\).*/\1/p')
EXTRA = $(if $(CUDA),[cu$(if $(filter 12,$(CUDA)),12,13)])

.PHONY: verify test lint

# Checks the three ops: on the GPU if there is one, otherwise on the emulator.
verify: $(VENV)/installed
	$(BIN)/pytest tests/ops/test_relu.py tests/ops/test_foo.py tests/ops/test_dense_outer.py $(if $(CUDA),--gpu) $(ARGS)

test: $(VENV)/installed-for-development
	$(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal $(ARGS)

lint: $(VENV)/installed-for-development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.$(EXTRA)'
	touch $@

$(VENV)/installed-for-development: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[benchmark]' --requirement requirements-dev.txt
	touch $@
