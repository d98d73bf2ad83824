PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
VENV ?= .venv
BIN := $(VENV)/bin

# Strict mode links each file under its installed name, slidewise.*, where mypy and editors find it.
INSTALL := $(BIN)/python -m pip install --quiet --config-settings editable_mode=strict --editable

.PHONY: demo test lint check-wheel format docs clean FORCE

demo: $(VENV)/demo.stamp
	$(BIN)/detector detect data/samples/street.jpg --draw demo
	@echo "The drawn photo is in demo/"
	$(BIN)/ranker rank "how do I fix a flat bike tyre" data/samples/pages

test: $(VENV)/test.stamp
	$(BIN)/python -m pytest

lint: $(VENV)/test.stamp
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

check-wheel: $(VENV)/python-$(PYTHON_VERSION).stamp
	$(BIN)/python -m benchmarks.system.installation wheel --all-extras

format: $(VENV)/test.stamp
	$(BIN)/ruff check --fix
	$(BIN)/ruff format

docs: $(VENV)/test.stamp
	$(BIN)/python docs/write_commands.py

clean:
	rm -rf $(VENV) build dist demo *.egg-info

# Keeps an environment of the required version. Otherwise creates one with the first interpreter
# of that version (pyenv selects it by .python-version), or with uv, which can download it.
$(VENV)/python-$(PYTHON_VERSION).stamp:
	@has_version() { "$$1" --version 2>/dev/null | grep -qF "Python $(PYTHON_VERSION)."; }; \
	if has_version $(BIN)/python && test -x $(BIN)/pip; then exit; fi; \
	for python in "$(PYTHON)" python3 python; do \
		if has_version "$$python"; then exec "$$python" -m venv --clear $(VENV); fi; \
	done; \
	if uv --version >/dev/null 2>&1; then \
		exec uv venv --quiet --clear --seed --python $(PYTHON_VERSION) $(VENV); \
	fi; \
	echo "Slidewise needs Python $(PYTHON_VERSION): install uv, which downloads it, or run 'pyenv install $(PYTHON_VERSION)', and run make again" >&2; \
	exit 1
	@touch $@

# Rewritten only when a file is added or removed, which is when the links need renewing.
$(VENV)/files.txt: FORCE | $(VENV)/python-$(PYTHON_VERSION).stamp
	@find core detector ranker -type f -not -path '*/__pycache__/*' | sort > $@.new
	@if cmp -s $@.new $@ && test -d build; then rm $@.new; else mv $@.new $@; fi

$(VENV)/demo.stamp: pyproject.toml $(VENV)/files.txt
	$(INSTALL) .
	@touch $@

$(VENV)/test.stamp: pyproject.toml $(VENV)/files.txt
	$(INSTALL) ".[test]"
	@touch $@ $(VENV)/demo.stamp
