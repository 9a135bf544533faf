PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint benchmark models

# Opens the page, or reads INPUT.
run: .venv/installed
ifdef INPUT
	@$(BIN)/signlens read "$$INPUT"
else
	@$(BIN)/signlens serve
endif

# Tiny networks gain little from a second thread. Landmarks of synthetic hands are sensitive to rounding, so
# inference is held to f32 on every CPU. The page's tests play a camera in real time, and run alone.
test: export OMP_NUM_THREADS = 1
test: export ONEDNN_MAX_CPU_ISA = AVX2
test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile --ignore tests/test_page.py
	$(BIN)/pytest tests/test_page.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed-dev .peer/mediapipe/installed .peer/ultralytics/installed
	$(BIN)/python -m benchmarks $(SECTIONS)

models: .venv/installed-dev
	$(BIN)/python -m recipes.negative_bank
	$(BIN)/python -m recipes.asl_alphabet
	$(BIN)/python -m recipes.asl_digits
	$(BIN)/python -m recipes.isl_emergency
	$(BIN)/python -m recipes.figures photos spelling

.venv/installed: pyproject.toml models/asl-words/pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --prefer-binary --editable . --editable models/asl-words
	touch $@

.venv/installed-dev: pyproject.toml models/asl-words/pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --prefer-binary --editable ".[dev,train]" --editable models/asl-words
	touch .venv/installed $@

# The last MediaPipe that sends no usage reports.
.peer/mediapipe/installed:
	$(PYTHON) -m venv .peer/mediapipe
	.peer/mediapipe/bin/pip install --quiet mediapipe==0.10.21
	touch $@

.peer/ultralytics/installed:
	$(PYTHON) -m venv .peer/ultralytics
	.peer/ultralytics/bin/pip install --quiet ultralytics==8.4.190 openvino
	touch $@
