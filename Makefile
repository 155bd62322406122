PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint docs benchmark gpu-check

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@

demo: install
	$(BIN)/heattheory demo

# Neighbouring tests stay on one worker, so most costly fixtures are made once.
test: install
	$(BIN)/pytest -n 2 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# Any warning, such as a broken link, fails the build. A fresh build repeats every warning.
docs: install
	rm -rf build/site
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/site

benchmark: install
	$(BIN)/python -m benchmarks.speed

# A GPU host may have no network, so this installs nothing.
gpu-check:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m benchmarks.gpu_check $(if $(DEVICE),--device $(DEVICE))
