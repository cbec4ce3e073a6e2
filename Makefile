# uv finds or installs the Python of .python-version. Where uv is absent, any python3 installs it into .uv/.
PYTHON ?= python3
UV := $(or $(shell command -v uv),.uv/bin/uv)
BIN := .venv/bin
# Without bytecode, each start compiles its imports again wherever Python may not write it.
INSTALL := $(UV) pip install --compile-bytecode
DEVELOPMENT := --editable '.[ray,colmap]' --group dev
PYTEST := pytest -q --numprocesses 2 --dist loadfile

.PHONY: demo test check test-latest lock
demo: .venv/.installed
	$(BIN)/afield demo

test: .venv/.installed-dev
	$(BIN)/$(PYTEST)

check: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The tests on the newest release of every dependency, ignoring the lock file.
test-latest: | $(UV)
	$(UV) venv --clear .venv-latest
	$(INSTALL) --python .venv-latest --upgrade $(DEVELOPMENT)
	.venv-latest/bin/$(PYTEST)

lock: | $(UV)
	$(UV) pip compile --quiet --universal --upgrade --python-version $(shell cat .python-version) --all-extras \
		--group dev --no-annotate --custom-compile-command 'make lock' --output-file requirements.lock pyproject.toml

.uv/bin/uv:
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet uv

.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --clear .venv

.venv/.installed: pyproject.toml requirements.lock .venv/pyvenv.cfg | $(UV)
	$(INSTALL) --python .venv --constraints requirements.lock --editable .
	touch $@

.venv/.installed-dev: pyproject.toml requirements.lock .venv/pyvenv.cfg | $(UV)
	$(INSTALL) --python .venv --constraints requirements.lock $(DEVELOPMENT)
	touch $@ .venv/.installed
