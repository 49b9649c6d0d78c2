PYTHON ?= python3
BIN := .venv/bin
EXTRAS := captions,demo,rl,s3d,dev
MINIMUM_VENV ?= build/minimum-venv
TESTS ?= tests

.PHONY: install constraints quickstart test test-minimum-versions test-browser demo-reports

install: .venv/installed

# Constraints do not apply to an isolated build environment, so the package is built with the pinned setuptools.
.venv/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -c constraints.txt setuptools
	$(BIN)/pip install -c constraints.txt --no-build-isolation -e ".[$(EXTRAS)]"
	touch $@

# Pins the newest versions that setup.cfg allows. torch selects the CUDA packages, which depend on the platform.
constraints:
	$(PYTHON) -m venv --clear build/constraints
	build/constraints/bin/pip install --upgrade setuptools -e ".[$(EXTRAS)]"
	build/constraints/bin/pip freeze --all --exclude-editable --exclude pip > build/constraints/freeze.txt
	head -n 1 constraints.txt > build/constraints/pins.txt
	grep -viE '^(nvidia-|cuda-|triton==)' build/constraints/freeze.txt | sed 's/+.*//' >> build/constraints/pins.txt
	mv build/constraints/pins.txt constraints.txt

quickstart: install
	$(BIN)/mugen-story quickstart

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

# Runs the tests in a second environment, in which each lower bound in setup.cfg is the installed version.
test-minimum-versions:
	$(PYTHON) -m venv $(MINIMUM_VENV)
	sed -nE 's/^ +([A-Za-z0-9_-]+)>=([0-9.]+).*/\1==\2/p' setup.cfg > $(MINIMUM_VENV)/constraints.txt
	$(MINIMUM_VENV)/bin/pip install -c $(MINIMUM_VENV)/constraints.txt -e ".[$(EXTRAS)]"
	OMP_NUM_THREADS=1 $(MINIMUM_VENV)/bin/pytest -n 2 --dist loadfile $(TESTS)

# Needs Chromium or Chrome on the PATH, and names what to install without one.
test-browser: install
	MUGEN_STORY_BROWSER_TESTS=1 $(BIN)/pytest tests/browser

# What the demo's Results tab opens on. Run it again whenever a starter changes.
demo-reports: install
	rm -rf build/demo-reports
	$(BIN)/mugen-story data play build/demo-reports/clips --clips 2000
	$(BIN)/mugen-story data stories build/demo-reports/stories --stories 2000
	$(BIN)/mugen-story evaluate mugen build/demo-reports/clips models/starters/generator \
		--name starter --out build/demo-reports/text-to-video
	$(BIN)/mugen-story evaluate storybench build/demo-reports/stories models/starters/story \
		--task action_exe --limit 100 --samples 1 --name starter --out build/demo-reports/action-execution
	cp build/demo-reports/*.json spaces/demo/reports/
