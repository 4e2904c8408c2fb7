PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python
COMPILE := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate
# Two files at a time, in their order, so that the long ones do not start last.
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-quick test-full test-gpu test-current-docker test-lowest lint bench base-images test-tools lock

## Builds the demo corpus, runs the baselines and serves their leaderboards. ARGS go to `fidopt demo`.
demo: .venv/product
	@$(BIN)/fidopt demo $(ARGS)

test: lint
	$(PYTEST) -m "not full" $(ARGS)

## The fast tests of scoring, datasets and leaderboards.
test-quick: .venv/tools
	$(PYTEST) -m quick $(ARGS)

## Adds the heavy tools, the long trials, a current Docker engine and the lowest versions.
test-full: lint test-tools
	$(PYTEST) $(ARGS)
	$(MAKE) test-current-docker test-lowest ARGS=

## On a machine with an NVIDIA GPU: what no other test can check, for each runtime that is installed. It installs PyTorch.
test-gpu: .venv/tools
	$(BIN)/pytest -rs tests/gpu/on_a_gpu.py $(ARGS)

## The container tests on a second engine: Debian unstable's Docker, with the containerd image store. Needs root.
test-current-docker: .venv/tools
	$(BIN)/python -m tests.support.engines $(BIN)/pytest $(ARGS) \
		tests/sandbox tests/pipeline/test_method_images.py tests/jobs/test_containers.py tests/operations/test_doctor.py

## The quick tests, with the lowest version of each dependency that pyproject.toml allows.
test-lowest: .venv/lowest/installed
	.venv/lowest/bin/pytest -m quick $(ARGS)

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

## Times our scorer beside the others.
bench: .venv/tools
	$(BIN)/python benchmarks/scoring.py $(ARGS)

## For a machine that reaches no image registry: builds the base images from Debian's packages, and names them in .env.
base-images: .venv/product
	$(BIN)/fidopt base-image --postgres --proxy
	@for setting in BASE_IMAGE=fidopt-base POSTGRES_IMAGE=fidopt-postgres PROXY_IMAGE=fidopt-proxy; do \
		grep -qs "^FIDOPT_$${setting%=*}=" .env || printf '\nFIDOPT_%s\n' "$$setting" >> .env; \
	done

## An S3 store, Apptainer, Slurm, and Compose where Docker lacks it. Needs micromamba and apt-get, and installs no service.
test-tools: .venv/tools
	@folder=$$($(BIN)/python -c 'from fidopt.contracts.locations import cache_folder; print(cache_folder())'); set -e; \
	add() { test -x "$$folder/$$1/bin/$$2" || micromamba create -qy -p "$$folder/$$1" -c conda-forge "$$1=$$3"; }; \
	command -v weed >/dev/null || add seaweedfs weed 4.18; \
	command -v apptainer >/dev/null || add apptainer apptainer 1.4; \
	docker compose version >/dev/null 2>&1 || add docker-compose docker-compose 5.5.1
	$(BIN)/python -m tests.support.slurm

## Run this after changing the dependencies in pyproject.toml.
lock: $(BIN)/uv
	echo 'hatchling>=1.27' | $(COMPILE) pyproject.toml - -o docker/requirements.lock
	$(COMPILE) --extra dev -c docker/requirements.lock pyproject.toml -o tests/requirements.lock

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/product: pyproject.toml docker/requirements.lock | $(BIN)/uv
	$(INSTALL) -c docker/requirements.lock -e .
	@touch $@

.venv/lowest/installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/lowest
	$(BIN)/uv pip compile --quiet --python $(BIN)/python --resolution lowest-direct pyproject.toml > .venv/lowest/pins
	$(BIN)/uv pip install --quiet --python .venv/lowest/bin/python -c .venv/lowest/pins -e '.[dev]'
	@touch $@

.venv/tools: .venv/product tests/requirements.lock
	$(INSTALL) -c tests/requirements.lock -e '.[dev]'
	@touch $@
