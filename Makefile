# With VENV= the commands use the Python that is active, and nothing is installed.
PYTHON ?= python3
VENV ?= .venv
RUN ?= runs/demo

ifeq ($(VENV),)
PY := $(PYTHON)
else
PY := $(VENV)/bin/python
READY := $(VENV)/.installed
endif

.PHONY: setup demo test test-full test-gpu lint lock

setup: $(READY)

$(VENV)/.installed: requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "paretrain needs Python 3.11 or newer: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(PY) -m pip install --quiet --requirement requirements.lock
	$(PY) -m pip install --quiet --no-deps --editable .
	touch $@

demo: $(READY)
	$(PY) -m paretrain train demo --out $(RUN)

test: $(READY)
	$(PY) -m pytest

test-full: $(READY)
	$(PY) -m pytest -m slow

test-gpu: $(READY)
	HF_HUB_OFFLINE=1 $(PY) -m pytest -m gpu -s tests/gpu

lint: $(READY)
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy
	$(if $(VENV),$(VENV)/bin/)lint-imports

lock:
	{ head -1 requirements.lock; $(PY) -m pip freeze --all --exclude pip --exclude-editable | sed 's/+cpu$$//'; } > requirements.lock.new
	mv requirements.lock.new requirements.lock
