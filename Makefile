# uv finds or fetches the Python that .python-version names. It lives in .tools, so nothing is installed globally.
UV := .tools/bin/uv
BIN := .venv/bin

.PHONY: install demo test test-slow lint notebooks docs test-wheel test-git test-oldest

install: .venv/.installed

$(UV):
	python3 -m venv .tools
	.tools/bin/pip install --quiet uv

.venv/.installed: pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing .venv
	$(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --editable ".[all]" --group dev
	touch $@

demo: install
	$(BIN)/bayessem demo

test: install
	$(BIN)/pytest -m "not slow"

test-slow: install
	$(BIN)/pytest -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy bayessem
	$(BIN)/lint-imports

notebooks: install
	$(BIN)/python scripts/notebook_runs.py

docs: install
	$(BIN)/python scripts/site_pages.py
	$(BIN)/zensical build --clean --strict

test-wheel: | $(UV)
	$(UV) build --quiet --wheel --clear
	.ci/try-install dist/*.whl

test-git: | $(UV)
	.ci/try-install "git+file://$(CURDIR)"

# The quick tests, with each dependency at the lowest version that pyproject.toml allows.
test-oldest: | $(UV)
	$(UV) venv --quiet --clear .tools/oldest
	$(UV) pip install --quiet --python .tools/oldest --resolution lowest-direct --editable ".[all]"
	$(UV) pip install --quiet --python .tools/oldest --group dev
	.tools/oldest/bin/pytest -m "not slow"
