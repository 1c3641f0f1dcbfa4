PYTHON ?= python3
INSTALLED := .venv/.installed

.PHONY: install demo test lint bench soak

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	.venv/bin/stream-cssl demo --out demo-output

# One thread a worker: two torch processes that each use every core slow each other tenfold.
test: $(INSTALLED)
	OMP_NUM_THREADS=1 .venv/bin/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

bench: $(INSTALLED)
	.venv/bin/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	.venv/bin/python -m benchmarks.compare $(ARGS)

soak: $(INSTALLED)
	OMP_NUM_THREADS=1 .venv/bin/pytest tests/soak --full --capture=no --timeout=0 $(ARGS)

lint: $(INSTALLED)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
