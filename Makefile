# Every target sets up what it needs in .venv. The benchmark targets take SOURCES=dir, SAMPLE=1 and ARGS="...".

PYTHON ?= python3
BIN := .venv/bin
CVB := $(BIN)/cvb
BENCHMARKS := clove-scene clove-function vqacl vqg23 vqg16 visual7w ucit mllm-cl coin
BUILD_OPTIONS = $(if $(SOURCES),--sources "$(SOURCES)") $(if $(filter-out 0,$(SAMPLE)),--sample) $(ARGS)

.PHONY: demo install test pytest lint bench gpu-check $(BENCHMARKS)

demo: .venv/models
	$(foreach name,$(BENCHMARKS),$(CVB) build $(name) --sample && $(CVB) verify $(name)-sample &&) true
	$(CVB) train finetune --manifest clove-function-sample --preset tiny --out runs/demo/finetune
	$(CVB) train sgp --manifest clove-function-sample --preset tiny --out runs/demo/sgp
	$(CVB) train meta-fsvqg --manifest vqg23-sample --preset tiny --out runs/demo/meta-fsvqg
	$(CVB) report runs/demo $(BENCHMARKS:%=%-sample) --out runs/demo/report.html

install: .venv/all

# The linters run beside the tests, and either can fail the target.
test: .venv/all
	$(MAKE) --no-print-directory --jobs 2 --keep-going lint pytest

# Under PYTHONDONTWRITEBYTECODE, each process that a test starts would otherwise compile the source again.
pytest: .venv/all
	$(BIN)/python -m compileall -q benchmark_builder reference_models
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal $(ARGS)

lint: .venv/all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

bench: .venv/all
	$(BIN)/python -m benchmarks.speed "$(or $(SOURCES),$(error Pass SOURCES=dir, with annotations of the official size))" \
		$(if $(IMAGES),--images "$(IMAGES)") $(ARGS)

gpu-check: .venv/models
	$(BIN)/python -m benchmarks.gpu_check $(ARGS)

# Only classifying images needs torch.
clove-scene: $(if $(or $(filter-out 0,$(SAMPLE)),$(findstring scenes.classifier,$(ARGS))),.venv/base,.venv/models)
$(BENCHMARKS): .venv/base
	$(CVB) build $@ $(BUILD_OPTIONS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base: setup.cfg pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/models: setup.cfg pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[models]'
	touch .venv/base $@

.venv/all: setup.cfg pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[models,api,ray,tensorboard,wandb,dev]'
	touch .venv/base .venv/models $@
