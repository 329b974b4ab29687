# Each target makes its own virtual environment, named after the extras that it installs.
PYTHON ?= python3

.PHONY: demo test lint benchmark clean
.PRECIOUS: .venv-%/installed

demo: .venv-demo/installed
	.venv-demo/bin/python examples/quantise.py $(if $(value IMAGE),"$$IMAGE")

test: .venv-test/installed
	.venv-test/bin/python -m pytest --numprocesses 2

lint: .venv-lint/installed
	.venv-lint/bin/ruff check
	.venv-lint/bin/ruff format --check
	.venv-lint/bin/mypy
	.venv-lint/bin/lint-imports --no-cache

benchmark: .venv-benchmark/installed
	.venv-benchmark/bin/python -m benchmarks

clean:
	rm -rf .venv-demo .venv-test .venv-lint .venv-benchmark dist out

.venv-%/installed: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@
