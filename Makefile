# Each target installs what it needs. Tools and caches live outside the clone, so that all clones share them.
#
#   make demo     optimize RMSNorm + Linear on the best device here (ARGS="--budget 5" passes options)
#   make bench    time the decode suite against PyTorch (ARGS="--only rms_qkv")
#   make test     all that CI runs: linters, the C++ and Python tests, the wheel and the CMake package
#   make test-install, test-arm, test-files, test-sanitizers   slower checks, which docs/testing.md describes
#   make lint     formatters in check mode, ruff, mypy and clang-tidy
#   make format   rewrite the sources in the project's format

TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/fusewright-tools
# Name a Python environment of your own with TOOLS_ENV; what it lacks is installed into it.
TOOLS_ENV ?= $(TOOLS)/env
JOBS ?= $(shell nproc)

export PYTHON ?= python3
export CXX
export PATH := $(TOOLS_ENV)/bin:$(PATH)
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1

BIN = "$(TOOLS_ENV)"/bin
SETUP = scripts/setup.sh "$(TOOLS_ENV)"
LAUNCHER = CMAKE_CXX_COMPILER_LAUNCHER=$$(command -v ccache)
CONFIGURE = $(LAUNCHER) $(BIN)/cmake -S . -B build -G Ninja --log-level=WARNING -DPython_EXECUTABLE=$(BIN)/python
RUN = PYTHONPATH="$(CURDIR)/python" $(BIN)/python -m
CXX_FILES = $(shell find include src tests examples python -name '*.h' -o -name '*.cpp')

.PHONY: demo bench test test-install test-arm test-files test-sanitizers lint format module build tools torch triton
.NOTPARALLEL:

demo: module
	@$(RUN) fusewright demo $(ARGS)

bench: module torch
	@$(RUN) fusewright bench $(ARGS)

test: lint
	$(BIN)/ctest --test-dir build --parallel $(JOBS) --timeout 900 --output-on-failure
	$(LAUNCHER) scripts/check_wheel.sh
	scripts/check_package.sh

test-install: tools
	$(LAUNCHER) scripts/check_install.sh

test-arm: build
	@$(SETUP) arm
	FUSEWRIGHT_ARM_TESTS=1 build/tests/codegen_test --gtest_filter='*CpuGenerate*:*CpuMath*:CpuArithmetic*:Quantized*'
	build/tests/fuzz --on arm --count 200 --jobs $(JOBS)

test-files: module tools
	FUSEWRIGHT_LARGE_TESTS=1 $(RUN) pytest -q tests/python/test_hostile_files.py

test-sanitizers: tools triton
	$(LAUNCHER) scripts/check_sanitizers.sh "$(TOOLS)/sanitized$(subst /,-,$(CURDIR))" $(JOBS)

# mypy uses one core, so it runs beside clang-tidy.
lint: build torch triton
	@$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(RUN) ruff format --check .
	$(RUN) ruff check .
	$(RUN) mypy --strict --cache-dir "$(TOOLS)/mypy" python/fusewright python/yirage scripts & \
	$(BIN)/python scripts/tidy.py build "$(TOOLS)/tidy" --jobs $(JOBS); status=$$?; wait $$! && exit $$status

format: tools
	@$(BIN)/clang-format -i $(CXX_FILES)
	$(RUN) ruff check --fix-only --quiet .
	$(RUN) ruff format .

# The core and the Python module, which is built in place.
module:
	@$(SETUP) build
	@$(CONFIGURE) -DFUSEWRIGHT_TESTS=OFF >&2
	@$(BIN)/cmake --build build --parallel $(JOBS) >&2

# The same tree, with the tests.
build: tools
	$(CONFIGURE) -DFUSEWRIGHT_TESTS=ON
	$(BIN)/cmake --build build --parallel $(JOBS)

tools:
	@$(SETUP) build check

torch:
	@$(SETUP) build torch

triton:
	@$(SETUP) build triton
