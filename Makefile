PYTHON ?= python3
PEER_PYTHON ?= python3.12
BIN := .venv/bin

# The dark store draws with OpenGL, which a server often lacks. Mesa's EGL needs no display and no GPU. It is
# installed only where that takes no password; otherwise the second check's message gives the command.
MESA := libegl1 libegl-mesa0 libgl1 libgl1-mesa-dri
CHECK_GL := $(BIN)/python -m actuo.control.cameras
ENSURE_GL = $(CHECK_GL) 2>/dev/null || { \
    root=$$([ "$$(id -u)" = 0 ] || echo sudo -n); \
    if [ -z "$$MUJOCO_GL" ] && $$root apt-get --version >/dev/null 2>&1; then \
        echo "Installing Mesa's EGL: $(MESA)"; \
        $$root apt-get update -qq; \
        $$root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $(MESA) >/dev/null; \
    fi; \
    $(CHECK_GL); }

.PHONY: check demo lint peers test

demo: .venv/has-all
	@$(ENSURE_GL)
	$(BIN)/actuo demo

test: lint check

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Left to reorder, xdist runs the files with few, slow tests last, while one worker idles.
check: .venv/has-dev
	@$(ENSURE_GL)
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder --ignore tests/peers

# LeRobot needs Python 3.12 and other versions of torch and av, so it gets an environment of its own.
peers: .venv/has-dev .venv-peers/ready .venv-openpi/ready
	$(BIN)/pytest tests/peers

# PYENV_VERSION lets pyenv find a 3.12 that is installed but not selected.
.venv-peers/ready: tests/peers/requirements.txt
	test -x .venv-peers/bin/pip || PYENV_VERSION=3.12 $(PEER_PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $<
	@.venv-peers/bin/python -c "import torchcodec.decoders" 2>/dev/null || { echo "LeRobot's video reader \
	does not load. It needs FFmpeg's libraries: install ffmpeg, then run make peers again."; exit 1; }
	touch $@

# openpi's client pins NumPy below 2.
.venv-openpi/ready:
	$(PYTHON) -m venv .venv-openpi
	.venv-openpi/bin/pip install --quiet openpi-client==0.1.2 typing-extensions
	touch $@

# `.venv/has-EXTRA` marks that the package is installed with that extra.
.venv/has-%: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[$*]"
	touch $@
