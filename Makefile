PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint .ci/constraints.txt

.PHONY: demo test lint weights

demo: .venv/routing
	@$(BIN)/gearshift route --batch examples/requests.jsonl

test: .venv/testing
	$(BIN)/python -m pytest -q -n 2

lint: .venv/testing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

weights: .venv/testing
	$(INSTALL) --group training
	$(BIN)/python training/train.py

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint .ci/constraints.txt uv

.venv/routing: pyproject.toml .ci/constraints.txt | $(BIN)/uv
	$(INSTALL) --editable .
	@touch $@

.venv/testing: pyproject.toml .ci/constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[all]' --group dev
	@touch $@ .venv/routing
