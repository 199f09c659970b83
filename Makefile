# Every target sets up .venv by itself. Choose the interpreter with `make PYTHON=python3.12 ...`.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

# The tests start thousands of interpreters, and each would compile the package afresh.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-shipped lint bench install

demo: $(READY)
	exec $(BIN)/everwatch dev --demo $(ARGS)

test: $(READY)
	$(BIN)/pytest -n 3 --dist worksteal -m "not slow" $(ARGS)

test-slow: $(READY)
	$(BIN)/pytest -n 2 --dist worksteal -m slow $(ARGS)

# TLS and a smoke test on the Python of the image, which comes from conda-forge as the servers do.
SHIPPED := $(shell sed -n '1s/FROM python:\([0-9.]*\).*/\1/p' Dockerfile)
SMOKE := tests/observer_service/supervisor/test_tls.py \
	tests/observer_service/builtin/test_websocket.py \
	tests/observer_service/runtime/test_offspring.py \
	tests/observer_service/supervisor/test_core.py::test_each_order_does_what_it_says

test-shipped: build/shipped/.installed
	build/shipped/bin/pytest $(SMOKE) $(ARGS)

build/shipped/.installed: $(READY) Dockerfile
	prefix=$$($(BIN)/python -c 'import asyncio; from everwatch.cli.local.install import install; \
		print(asyncio.run(install("python $(SHIPPED).*")))') && $$prefix/bin/python -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e . \
		pytest pytest-asyncio pytest-timeout
	touch $@

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[bench]'
	$(BIN)/python -m benchmarks $(ARGS)

install: $(READY)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Everwatch needs Python 3.11 or later: try make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[test,lint]'
	touch $@
