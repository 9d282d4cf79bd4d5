PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
TRITEMP := $(BIN)/tritemp
OPEN3D_LIBRARIES := libusb-1.0-0 libgl1 libegl1 libx11-6 libgomp1
INSTALL_LIBRARIES := apt-get update -qq && apt-get install -y -qq $(OPEN3D_LIBRARIES)
STAND_IN := HuggingFaceTB/SmolLM2-135M-Instruct

# A variable's text as one shell word, whatever it holds; nothing if the variable is empty.
option = $(if $(value $(2)),$(1) '$(subst ','\'',$(value $(2)))')

.PHONY: setup demo prepare test pytest lint bench

setup: $(VENV)/ready

$(VENV)/installed: pyproject.toml .python-version
	@echo "Installing into $(VENV). With PyTorch's CUDA build, this is about 7 GB."
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

$(VENV)/ready: $(VENV)/installed
	@if ! $(BIN)/python -c 'import open3d' 2>/dev/null; then \
	    if [ "$$(id -u)" = 0 ]; then $(INSTALL_LIBRARIES); else \
	        echo "Open3D needs system libraries. Run this, then make again:"; \
	        echo "  sudo sh -c '$(INSTALL_LIBRARIES)'"; exit 1; fi; fi
	$(BIN)/python -c 'import open3d'
	touch $@

demo: setup
	$(TRITEMP) simulate demo/data
	$(TRITEMP) prepare --data demo/data --cache demo/cache --config demo
	@echo "SmolLM2 stands in for LLaVA-Med in this demo."
	$(TRITEMP) embed-text --cache demo/cache --model $(STAND_IN)
	$(TRITEMP) cache-features --cache demo/cache
	$(TRITEMP) train --cache demo/cache --run demo/run
	$(TRITEMP) report --run demo/run --split test
	$(TRITEMP) summary --run demo/run --split test
	$(TRITEMP) show --run demo/run --take 2 --out demo/run/take_2.mp4

prepare: setup
	$(TRITEMP) prepare $(call option,--data,DATA) $(call option,--labels,LABELS) $(call option,--cache,CACHE) \
	    $(call option,--config,CONFIG) $(call option,--workers,WORKERS)

# mypy and import-linter take the package's name from its folder, so they read the checkout through a link.
lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p $(VENV)/link && ln -sfn "$(CURDIR)" $(VENV)/link/tritemp
	cd $(VENV)/link && ../bin/mypy --config-file tritemp/pyproject.toml \
	    tritemp/*.py tritemp/model tritemp/pipeline
	cd $(VENV)/link && ../bin/lint-imports --no-cache tritemp/pyproject.toml

test: setup
	$(MAKE) --no-print-directory -j 2 lint pytest

pytest: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

bench: setup
	$(BIN)/python benchmarks/cpu.py
	$(BIN)/python benchmarks/against_release.py
	$(BIN)/python benchmarks/compiling.py
	$(BIN)/python benchmarks/precision.py
	$(BIN)/python benchmarks/commands.py
	$(BIN)/python benchmarks/whole_dataset.py
	$(BIN)/python benchmarks/host.py
	$(BIN)/python benchmarks/gpu.py
