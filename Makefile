PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: test test-sandbox test-kubelet lint demo bench constraints

# The tests on a real kubelet mostly wait, so they run beside the others.
test: lint
ifdef ARGS
	$(BIN)/pytest $(ARGS)
else
	@$(MAKE) --no-print-directory --jobs=2 --keep-going --output-sync test-sandbox test-kubelet
endif

test-sandbox: $(READY)
	$(BIN)/pytest --ignore=tests/kubelet

test-kubelet: $(READY)
	$(BIN)/pytest tests/kubelet

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: $(READY)
	@$(BIN)/gpupin demo $(ARGS)

bench: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gpupin needs Python 3.11 or later; try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	@touch $@

constraints:
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --editable '.[dev]'
	{ echo '# The versions that CI tests. To renew: make constraints'; $(BIN)/pip freeze --exclude-editable; } > constraints.txt
