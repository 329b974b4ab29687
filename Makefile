# Each target but gpu makes its own virtual environment, named after the extras that it installs.
PYTHON ?= python3
BIN = $(if $(filter Windows_NT,$(OS)),Scripts,bin)

DEVICE_KERNELS = tests/backends/gpu/test_device_kernels.py tests/backends/gpu/test_device_maths.py
CPU_TESTS = -m pytest --numprocesses 2 --ignore tests/backends/gpu
COMPILER_TESTS = -m pytest --numprocesses 2 tests/compiler tests/kernels/test_every_operation.py tests/backends/cpu

.PHONY: demo quantise test test-kernels test-pythons test-free-threaded test-aarch64 test-windows gpu test-large lint docs benchmark clean
.PRECIOUS: .venv-%/installed

demo: .venv-demo/installed
	.venv-demo/$(BIN)/python -m compileall -q src
	.venv-demo/$(BIN)/python examples/demo.py

quantise: .venv-demo/installed
	.venv-demo/$(BIN)/python examples/quantise.py $(if $(value IMAGE),"$$IMAGE")

# Tests start hundreds of interpreters, and where PYTHONDONTWRITEBYTECODE is set each would compile the source anew.
test: .venv-test/installed
	.venv-test/$(BIN)/python -m compileall -q src
	.venv-test/$(BIN)/python -m pytest --numprocesses 2 --ignore tests/backends/gpu
	.venv-test/$(BIN)/python -m pytest --numprocesses 2 tests/backends/gpu $(DEVICE_KERNELS:%=--ignore %) -rs

# Every operation on every device. Compiling those takes minutes.
test-kernels: .venv-test/installed
	.venv-test/$(BIN)/python -m pytest --numprocesses 2 $(DEVICE_KERNELS) -rs

# These four run on x86-64 Linux. tools/other-python says what they need.
test-pythons:
	for version in 3.11 3.12 3.13 3.14 3.15; do tools/other-python $$version test-cpu $(CPU_TESTS) || exit; done

# Dask cannot start workers under Wine.
test-windows:
	tools/other-python windows test-cpu $(CPU_TESTS) -k "not cluster and not workers"

test-free-threaded:
	tools/other-python 3.14t test-compiler $(COMPILER_TESTS)

test-aarch64:
	tools/other-python aarch64 test-compiler $(COMPILER_TESTS)

# It installs nothing and needs no network: it uses PYTHON's own packages, with torch and CuPy if they are there.
gpu:
	PYTHONPATH=src TENFOLD_CACHE_DIR=out/cache $(PYTHON) -m benchmarks.gpu

# These need about 1.5 GB of downloads: Intel MKL, PySCF, TeNPy and a language model.
test-large: .venv-large/installed
	.venv-large/$(BIN)/python -m pytest -m "mkl or download" tests/backends/cpu/test_providers.py tests/project/test_examples.py tests/features/gradients/test_operations.py

lint: .venv-lint/installed
	.venv-lint/$(BIN)/ruff check
	.venv-lint/$(BIN)/ruff format --check
	.venv-lint/$(BIN)/mypy
	.venv-lint/$(BIN)/lint-imports --no-cache

docs: .venv-docs/installed
	PATH="$(CURDIR)/.venv-docs/$(BIN):$$PATH" zensical build --strict --clean

benchmark: .venv-benchmark/installed
	.venv-benchmark/$(BIN)/python -m benchmarks

clean:
	rm -rf .venv-* .cache dist out

.venv-%/installed: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@
