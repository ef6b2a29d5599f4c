PYTHON ?= python3
BIN := .venv/bin
PRODUCERS ?= .tools/producers
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable

export DO_NOT_TRACK := 1
export PREFECT_SERVER_ANALYTICS_ENABLED := false
# Bytecode is compiled on first use, not on installing, so Python must be allowed to keep it.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-quick test-live test-libraries test-pipeline test-producers check docs benchmark year faults fuzz

demo: .venv/.base
	$(BIN)/sevenlink run suites/support

test: .venv/.dev
	$(BIN)/pytest -n 3 --dist worksteal

# Leaves out tests/e2e, and tests that are marked slow or need a server or the public data.
test-quick: .venv/.dev
	$(BIN)/pytest -n 2 --dist worksteal --ignore tests/e2e -m 'not slow'

# The release pipeline on PostgreSQL, with a minute without S3 and the alerts' real delays.
test-pipeline: .venv/.dev
	command -v pg_ctl || test -d .tools/postgresql || \
		micromamba create --yes --quiet --prefix $(CURDIR)/.tools/postgresql --channel conda-forge postgresql
	SEVENLINK_FULL_PIPELINE=1 SEVENLINK_REQUIRE_SERVICES=1 $(BIN)/pytest tests/e2e/test_pipeline.py

# A chat system and a judge against a real model server on loopback. It downloads PyTorch and a model, and needs PUBLIC_DATA.
test-live: .venv/.dev .tools/live/.installed
	$(BIN)/pytest -s tests/e2e/live.py

.tools/live/.installed:
	$(PYTHON) -m venv .tools/live
	.tools/live/bin/pip install --quiet torch==2.13.0
	.tools/live/bin/pip install --quiet 'transformers[serving]==5.27.1' requests pillow
	touch $@

# The current SDKs, frameworks and tracers against a loopback server. To keep what they recorded, copy it to tests/fixtures.
test-producers:
	test -d $(PRODUCERS) || $(PYTHON) -m venv $(PRODUCERS)
	$(PRODUCERS)/bin/pip install --quiet --no-compile --upgrade --requirement tests/producers/requirements.txt --editable .
	$(PRODUCERS)/bin/python tests/producers/record.py $(PRODUCERS)/producers.json.gz
	SEVENLINK_RECORDINGS=$(PRODUCERS)/producers.json.gz $(PRODUCERS)/bin/pytest \
		tests/unit/test_producers.py tests/unit/test_part_types.py tests/producers/replay.py

# Metrics of DeepEval, Ragas and autoevals against a script on loopback, and real embeddings. It downloads PyTorch and a model.
test-libraries: .venv/.dev .tools/libraries/.installed .tools/embeddings/.installed
	$(BIN)/pytest -s tests/e2e/libraries.py

# Ragas imports a module that later releases of langchain-community lack.
.tools/libraries/.installed: pyproject.toml
	$(PYTHON) -m venv .tools/libraries
	.tools/libraries/bin/pip install --quiet --editable . deepeval==4.3.1 ragas==0.4.3 autoevals==0.4.1 langchain-community==0.4.1
	touch $@

.tools/embeddings/.installed: pyproject.toml
	$(PYTHON) -m venv .tools/embeddings
	.tools/embeddings/bin/pip install --quiet torch==2.13.0
	.tools/embeddings/bin/pip install --quiet --editable . sentence-transformers==6.3.0
	touch $@

# Each example is a project of its own, and several have an app.py, so mypy takes them one at a time.
check: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy benchmarks/*.py docs/generate.py
	for example in $$(dirname suites/*/*.py | uniq); do $(BIN)/mypy --ignore-missing-imports $$example/*.py || exit 1; done
	$(BIN)/lint-imports

docs: .venv/.base
	$(BIN)/python docs/generate.py

benchmark: .venv/.dev
	$(BIN)/python benchmarks/speed.py

year: .venv/.dev
	$(BIN)/python benchmarks/year.py

# More workers than cores, since trials wait. One of them has all trials that need S3, and one all that need Prefect's API.
faults: .venv/.dev
	SEVENLINK_FAULTS=$${SEVENLINK_FAULTS:-1000} SEVENLINK_REQUIRE_SERVICES=1 OPENBLAS_NUM_THREADS=1 \
		$(BIN)/pytest -n 5 --dist loadgroup tests/e2e/test_faults.py

fuzz: .venv/.dev
	SEVENLINK_FUZZ=$${SEVENLINK_FUZZ:-12} $(BIN)/pytest tests/unit/test_fuzz.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	touch $@ .venv/.base
