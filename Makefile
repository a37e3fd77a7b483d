PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
PIP_LOG := .venv/pip.log
KUBELETS ?= 1.30.3 1.31.4 1.32.3 1.33.4 1.34.3
# pip would spend most of its time compiling modules that nothing imports. So Python compiles each
# one at its first import, and must be allowed to keep the result.
unexport PYTHONDONTWRITEBYTECODE

# These restart gpupin or the control plane. They get a sandbox of their own.
RESTARTING := $(patsubst %,tests/e2e/test_%.py,dra failover faults operations platforms preemption routings upgrade)
# These only compute, so they cannot time out, and can make do with the CPU that the others leave.
RULES := $(addprefix tests/,admission commands eviction explain extender model reservations waiting relay/test_with_the_ledger.py)
PARTS := test-kubelet test-e2e-restarting test-e2e-steady test-rules test-others

.PHONY: test $(PARTS) test-slow test-gpu test-kubelet-versions lint demo bench constraints

# Four parts run at a time, the longest first, since each spends much of its time waiting.
# They start hundreds of processes, which should not each compile the source again.
test: $(READY)
ifdef ARGS
	@$(MAKE) --no-print-directory lint
	$(BIN)/pytest $(ARGS)
else
	@$(BIN)/python -m compileall -q -x '^\./(\.|tests/)' .
	@$(MAKE) --no-print-directory --jobs=4 --keep-going --output-sync lint $(PARTS)
endif

# The control planes trade memory for CPU, of which three of them on two cores have too little.
$(PARTS): export GOGC = 400

test-kubelet: $(READY)
	$(BIN)/pytest tests/kubelet

test-e2e-restarting: $(READY)
	$(BIN)/pytest $(RESTARTING)

test-e2e-steady: $(READY)
	$(BIN)/pytest tests/e2e $(RESTARTING:%=--ignore=%)

test-rules: $(READY)
	nice -n 19 $(BIN)/pytest $(RULES)

test-others: $(READY)
	$(BIN)/pytest --ignore=tests/e2e --ignore=tests/kubelet $(RULES:%=--ignore=%)

test-slow: $(READY)
	$(BIN)/pytest -m slow

# For a machine with a real GPU that nothing else uses. It needs no cluster.
test-gpu: $(READY)
	$(BIN)/pytest -v -s -m gpu tests/gpu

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
	@echo "Installing gpupin and its tools into .venv, once. This takes a minute or two."
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --no-compile --constraint constraints.txt --editable '.[dev]' > $(PIP_LOG) 2>&1 \
		|| { cat $(PIP_LOG); echo "pip failed; its log, above, is in $(PIP_LOG)"; exit 1; } >&2
	@touch $@

constraints:
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --editable '.[dev]'
	{ echo '# The versions that CI tests. To renew: make constraints'; $(BIN)/pip freeze --exclude-editable; } > constraints.txt
