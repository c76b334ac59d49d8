PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
MODEL := $(addprefix modeling_search_transformer/,. checkpoint objectives generation answer search search/latent search/pointer blocks)
SOURCES := configuration facts tokenization $(MODEL) tasks data baselines evaluation training cli $(wildcard examples/checkpoints/*)
# mypy can follow only the strict kind of editable install, which links each file. A folder's date changes when a file
# is added to it, so the links are then made again.
EDITABLE := --config-settings editable_mode=strict --editable
# A file's tests stay in one process, since they share trained models.
WORKERS ?= --numprocesses 2 --dist loadfile
DEMO_DIR ?= runs/demo
# Compiling every module of torch would double the time to set up. Python keeps the ones that it imports instead.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all lint format

demo: .venv/installed
	test -f $(DEMO_DIR)/train_results.json || $(BIN)/search-transformer train --config examples/demo.yaml --output_dir $(DEMO_DIR)
	$(BIN)/search-transformer generate --model_name_or_path $(DEMO_DIR) --task prosqa --task_size 4 --explain

test: lint
	$(BIN)/pytest $(WORKERS) -m "not slow"

test-all: lint .venv/installed-slow
	$(BIN)/pytest $(WORKERS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p search_transformer -p search_transformer_cli

format: .venv/installed-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml setup.py constraints.txt $(SOURCES) | $(BIN)/pip
	$(PIP) --no-compile $(EDITABLE) .
	touch $@

.venv/installed-dev: pyproject.toml setup.py constraints.txt $(SOURCES) | $(BIN)/pip
	$(PIP) --no-compile $(EDITABLE) ".[dev]"
	touch $@ .venv/installed

.venv/installed-slow: .venv/installed-dev
	$(PIP) --no-compile lm-eval reasoning-gym unified-planning "transformers[serving]"
	touch $@
