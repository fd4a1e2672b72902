PYTHON ?= python3
TOPO ?= tree16
P4_SRC ?= p4src
P4_OUT ?= $(P4_SRC)/compiled

BIN := .venv/bin
READY := .venv/.ready
SHELL_READY := .venv-shell/.ready
SUBPACKAGES := controller hosts p4src testbed topologies
SUDO := $(if $(filter 0,$(shell id -u)),,sudo env "PATH=$$PATH")

.PHONY: setup demo test lint p4 proto run shell stop clean

setup: $(READY)

$(READY): pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.lock --editable ".[dev]"
	@touch $@

# p4runtime-shell pins an old protobuf, so it has an environment of its own.
$(SHELL_READY):
	$(PYTHON) -m venv .venv-shell
	.venv-shell/bin/pip install --quiet p4runtime-shell==0.0.6
	@touch $@

demo: setup
	$(BIN)/fedswitch train zoo:Abilene --model mlp $(ARGS)

test: setup
	$(BIN)/pytest $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@rm -rf build/typecheck && mkdir -p build/typecheck/fedswitch
	@ln -s $(abspath $(wildcard fedswitch/*) $(SUBPACKAGES)) build/typecheck/fedswitch
	cd build/typecheck && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../mypy

p4: $(READY)
	$(BIN)/python -m fedswitch.p4src._compile "$(P4_SRC)" "$(P4_OUT)"

proto: $(READY)
	$(BIN)/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. fedswitch/_wire/*.proto

run: setup
	$(SUDO) $(BIN)/fedswitch run "$(TOPO)" $(ARGS)

shell: $(READY) $(SHELL_READY)
	@address=$$($(SUDO) $(BIN)/python -m fedswitch.testbed._mininet.run_folder "$(SWITCH)") && \
	$(SUDO) .venv-shell/bin/python -m p4runtime_sh --grpc-addr "$$address" --device-id 1

stop: $(READY)
	$(SUDO) $(BIN)/fedswitch stop

clean:
	rm -rf .venv .venv-shell build *.egg-info .pytest_cache .ruff_cache
	find . -name __pycache__ -prune -exec rm -r {} +
