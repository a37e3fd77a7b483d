PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
KUBELETS ?= 1.30.3 1.31.4 1.32.3 1.33.4 1.34.3

.PHONY: test test-sandbox test-kubelet test-kubelet-versions lint demo bench constraints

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

# Mode exact rests on what kubelets do, not on what they promise, so it is tested on each.
test-kubelet-versions: $(KUBELETS:%=test-exact-on-%)

test-exact-on-%: $(READY)
	GPUPIN_SANDBOX_KUBERNETES=$* $(BIN)/pytest tests/kubelet/test_exact.py $(ARGS)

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
