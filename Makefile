# `make demo` and `make test` set up .venv/ by themselves. For a GPU: `make install CUDA=1`.

CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
ENVIRONMENT := $(if $(CUDA),environment-cuda.yml,environment.yml)
DETECTRON2 := git+https://github.com/facebookresearch/detectron2.git@fd27788985af0f4ca800bca563acdb700bb890e2
PYTHON := .venv/bin/python
READY := .venv/.ready

.PHONY: demo test install

demo: $(READY)
	$(PYTHON) -m cgsa.demo

test: $(READY)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	$(PYTHON) -m pytest -q -n 2 --dist worksteal

# A .venv/ that was made for the CPU is made again for CUDA.
install: $(READY)
$(READY): $(ENVIRONMENT) pyproject.toml $(if $(CUDA),$(if $(shell grep -s cuda $(READY)),,force))
	rm -rf .venv
ifneq ($(CONDA),)
	$(CONDA) env create --yes --prefix "$(CURDIR)/.venv" --file $(ENVIRONMENT)
	$(PYTHON) -m pip install --no-deps --no-build-isolation --editable .
else
	python3 -m venv .venv
	$(PYTHON) -m pip install "setuptools>=77,<82" wheel ninja --editable ".[dev]"
	$(PYTHON) -m pip install --no-build-isolation "$(DETECTRON2)"
endif
	echo $(ENVIRONMENT) > $@

.PHONY: force
