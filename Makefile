PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint .ci/constraints.txt

.PHONY: demo test lint weights speed docs constraints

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

speed: .venv/routing
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .peers
	$(BIN)/uv pip install --quiet --python .peers litellm==1.115.1 nemo-switchyard==0.3.0
	$(BIN)/python -m benchmarks.speed .peers/bin/python

docs: .venv/testing
	$(BIN)/python -m tests.command_reference

constraints: | $(BIN)/uv
	$(BIN)/uv pip compile --quiet --no-header --no-annotate pyproject.toml --extra all --group dev -o .ci/constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/routing: pyproject.toml .ci/constraints.txt | $(BIN)/uv
	$(INSTALL) --editable .
	@touch $@

.venv/testing: pyproject.toml .ci/constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[all]' --group dev
	@touch $@ .venv/routing
