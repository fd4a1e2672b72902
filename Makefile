PYTHON ?= python3
BIN := .venv/bin
SUBPACKAGES := controller hosts p4src testbed topologies

.PHONY: lint

lint:
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@rm -rf build/typecheck && mkdir -p build/typecheck/fedswitch
	@ln -s $(abspath $(wildcard fedswitch/*) $(SUBPACKAGES)) build/typecheck/fedswitch
	cd build/typecheck && $(CURDIR)/$(BIN)/mypy --config-file $(CURDIR)/pyproject.toml --cache-dir $(CURDIR)/.mypy_cache
