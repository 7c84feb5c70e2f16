PYTHON ?= python3
VENV ?= .venv
BENCH_VENV ?= .venv-bench

PYTEST = $(VENV)/bin/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-slow test-all lint bench

demo: $(VENV)/.ready
	$(VENV)/bin/seqloader demo --overwrite $(if $(DATA),--data "$(DATA)") $(FLAGS)

test: $(VENV)/.ready
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.dev
	$(PYTEST) -m slow --durations 20

test-all: $(VENV)/.dev
	$(PYTEST)

lint: $(VENV)/.dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

bench: $(BENCH_VENV)/.peers
	$(BENCH_VENV)/bin/python -m benchmarks.rates
	$(BENCH_VENV)/bin/python -m benchmarks.startup
	$(BENCH_VENV)/bin/python -m benchmarks.gil
	$(BENCH_VENV)/bin/python -m benchmarks.peers

# Installs the package with some extras into the target's folder. With uv, because pip takes minutes for
# TensorFlow, and searches for many more for an S3 client that both s3fs and moto accept.
define install
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet uv
	$(@D)/bin/uv pip install --quiet --compile-bytecode --python $(@D)/bin/python --editable ".[$(1)]"
endef

$(VENV)/.ready: setup.cfg
	$(call install,test)
	touch $@

$(VENV)/.dev: setup.cfg
	$(call install,dev)
	touch $@ $(VENV)/.ready

# Each peer on its own: one that does not install is reported as missing, and the others still run.
$(BENCH_VENV)/.peers: setup.cfg benchmarks/peers.txt
	$(call install,s3)
	$(BENCH_VENV)/bin/python -m pip install --quiet psutil py-spy
	grep -v '^#' benchmarks/peers.txt | while read -r peer; do \
		$(BENCH_VENV)/bin/python -m pip install --quiet $$peer || echo "$$peer did not install."; \
	done
	touch $@
