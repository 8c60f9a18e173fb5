PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
INSTALLED := $(VENV)/.installed
export PATH := $(BIN):$(PATH)

.PHONY: run lab test lint test-notebooks test-package outputs tables redraw figures

run: $(INSTALLED)  ## train, test and draw one paper
	$(BIN)/papermill nbs/03_mct_film.ipynb out.ipynb -p shot 5

lab: $(INSTALLED)  ## open the notebooks
	$(BIN)/jupyter lab nbs/index.ipynb

test: $(INSTALLED)  ## every check, concurrently; tests/commands/test_project.py checks that the export is current
	$(MAKE) -j3 lint test-notebooks test-package

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-notebooks: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/nbdev_test --n_workers 2

test-package: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

outputs: $(INSTALLED)  ## rerun NOTEBOOKS with their defaults and save their outputs
	$(BIN)/python .ci/save_outputs.py $(or $(NOTEBOOKS),nbs/*.ipynb nbs/*/*.ipynb)

tables: $(INSTALLED)  ## redraw the tables in the README and the notebooks from figures/results.json
	$(BIN)/python -c "from fewshot_nb.reporting.tables import refresh_tables; refresh_tables()"

redraw: $(INSTALLED)  ## redraw figures/*.png from figures/results.json, with no data set and no training
	$(BIN)/python -c "from fewshot_nb.reporting.tables import redraw_figures; redraw_figures()"

figures: $(INSTALLED)  ## remake everything in figures/; needs the data sets in FEWSHOT_DATA
	$(BIN)/fewshot_sweep figures/cpu.yml --jobs 2
	$(MAKE) redraw tables

# PyPI's torch for Linux brings several GB of CUDA libraries. With no NVIDIA driver, install PyTorch's CPU build first;
# if its index is unreachable, the next command takes PyPI's. `make TORCH_INDEX=` always takes PyPI's.
TORCH_INDEX ?= $(shell [ "$$(uname)" = Linux ] && ! command -v nvidia-smi >/dev/null && echo https://download.pytorch.org/whl/cpu)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(if $(TORCH_INDEX),$(BIN)/python -m pip install --no-deps --retries 1 --timeout 20 --index-url $(TORCH_INDEX) torch torchvision \
		|| echo "The CPU build of PyTorch is unavailable. Installing the default build.")
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@
