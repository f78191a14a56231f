# Every target sets up what it needs in .venv. The benchmark targets take SOURCES=dir, SAMPLE=1 and ARGS="...".

PYTHON ?= python3
BIN := .venv/bin
CVB := $(BIN)/cvb
BENCHMARKS := clove-scene clove-function vqg23 vqg16 visual7w
BUILD_OPTIONS = $(if $(SOURCES),--sources "$(SOURCES)") $(if $(filter-out 0,$(SAMPLE)),--sample) $(ARGS)

.PHONY: demo install test lint $(BENCHMARKS)

demo: .venv/base
	$(foreach name,$(BENCHMARKS),$(CVB) build $(name) --sample && $(CVB) verify $(name)-sample &&) true
	$(BIN)/python examples/blind_learner.py clove-function-sample runs/demo/blind-learner/predictions.jsonl
	$(CVB) score runs/demo/blind-learner --manifest clove-function-sample
	$(CVB) report runs/demo $(BENCHMARKS:%=%-sample) --out runs/demo/report.html

install: .venv/all

test: lint
	$(BIN)/pytest $(ARGS)

lint: .venv/all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Only classifying photos needs torch.
clove-scene: $(if $(or $(filter-out 0,$(SAMPLE)),$(findstring scenes.classifier,$(ARGS))),.venv/base,.venv/all)
$(BENCHMARKS): .venv/base
	$(CVB) build $@ $(BUILD_OPTIONS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base: setup.cfg pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/all: setup.cfg pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[models,ray,dev]'
	touch .venv/base $@
