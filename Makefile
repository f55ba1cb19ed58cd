# Each command installs what it needs into .venv, and does so again when pyproject.toml changes.

# The version is in .python-version, because ONNX Runtime and CatBoost have no build for a later one.
VERSION := $(shell cat .python-version)
HAS_VERSION := -c 'import sys; sys.exit(not sys.version.startswith("$(VERSION)."))'
PYTHON ?= $(shell for name in python$(VERSION) python3 python $$(uv python find $(VERSION) 2>/dev/null); \
	do $$name $(HAS_VERSION) 2>/dev/null && echo $$name && break; done)
BIN := .venv/bin

.PHONY: demo test test-install test-neon lint docs benchmark

demo: .venv/.installed
	$(BIN)/densefit train --example digits

# A file's tests stay in one process, where they share its fixtures and compiled kernels.
JOBS ?= 2
test: .venv/.installed-dev
	$(BIN)/pytest --numprocesses $(JOBS) --dist loadfile

test-install: .venv/.installed-dev
	$(BIN)/pytest -m install tests/install

# An emulated processor with BF16, and without SVE so that LLVM must choose NEON. Of the vector
# widths that the tests try, only the first is NEON's.
ARM := $(CURDIR)/.venv/aarch64
ARM_PYTHON := PYTHONPATH=src:$(ARM)/site OPENBLAS_NUM_THREADS=1 $(ARM)/usr/bin/qemu-aarch64-static \
	-cpu max,sve=off,pauth=off -L $(ARM)/python/aarch64-conda-linux-gnu/sysroot \
	-E LD_LIBRARY_PATH=$(ARM)/python/lib $(ARM)/python/bin/python$(VERSION)
NEON_TESTS := tests/ops/test_primitives.py tests/backends/test_cpu_matches_numpy.py \
	tests/backends/test_bfloat16.py

test-neon: $(ARM)/.installed
	$(ARM_PYTHON) -m pytest $(NEON_TESTS) -k "not width1 and not width2"
	$(ARM_PYTHON) tests/limits/ragged_shapes.py 1 7

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/.installed
	$(BIN)/python docs/generate_reference.py

# For some workloads only: make benchmark WORKLOADS="online small"
benchmark: .venv/.installed-benchmark
	$(BIN)/python -m benchmarks.training $(WORKLOADS)

$(BIN)/pip: .python-version
	$(if $(PYTHON),,$(error Python $(VERSION) was not found. Install it (uv python install $(VERSION)), or run make PYTHON=/path/to/python$(VERSION)))
	$(PYTHON) -m venv --clear .venv

INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --editable

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(INSTALL) .
	@touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/pip
	$(INSTALL) '.[$*]'
	@touch $@

# Debian's emulator, conda-forge's Python and AArch64 wheels. Nothing is installed system-wide.
$(ARM)/.installed: pyproject.toml | $(BIN)/pip
	rm -rf $(ARM) && mkdir $(ARM)
	cd $(ARM) && apt-get download qemu-user-static && dpkg --extract *.deb . && rm *.deb
	micromamba create --quiet --yes --prefix $(ARM)/python --channel conda-forge \
		--platform linux-aarch64 python=$(VERSION) libstdcxx sysroot_linux-aarch64=2.34 zlib
	$(BIN)/pip install --quiet --target $(ARM)/site --python-version $(VERSION) --only-binary :all: \
		$(foreach glibc,$(shell seq 17 34),--platform manylinux_2_$(glibc)_aarch64) \
		--no-compile . hypothesis pytest
	@touch $@
