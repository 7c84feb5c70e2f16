PYTHON ?= python3
VENV ?= .venv
BENCH_VENV ?= .venv-bench

.PHONY: demo test test-all lint bench

demo: $(VENV)/.ready
	$(VENV)/bin/seqloader demo $(if $(DATA),--data "$(DATA)")

test: $(VENV)/.ready
	$(VENV)/bin/python -m pytest -m "not slow" --numprocesses auto --maxprocesses 4

test-all: $(VENV)/.dev
	$(VENV)/bin/python -m pytest

lint: $(VENV)/.dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

bench: $(BENCH_VENV)/.peers
	$(BENCH_VENV)/bin/python -m benchmarks.against_release --headline
	$(BENCH_VENV)/bin/python -m benchmarks.gil
	$(BENCH_VENV)/bin/python -m benchmarks.peers

%/.ready: setup.cfg
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet --editable ".[test]"
	touch $@

.PRECIOUS: %/.ready

# With uv, because pip searches for many minutes for an S3 client that both s3fs and moto accept.
$(VENV)/.dev: $(VENV)/.ready
	$(VENV)/bin/python -m pip install --quiet uv
	$(VENV)/bin/uv pip install --quiet --python $(VENV) --editable ".[dev]"
	touch $@

# Each peer on its own: one that does not install is reported as missing, and the others still run.
$(BENCH_VENV)/.peers: $(BENCH_VENV)/.ready benchmarks/peers.txt
	$(BENCH_VENV)/bin/python -m pip install --quiet --editable ".[s3]" matplotlib py-spy
	grep -v '^#' benchmarks/peers.txt | while read -r peer; do \
		$(BENCH_VENV)/bin/python -m pip install --quiet $$peer || echo "$$peer did not install."; \
	done
	touch $@
