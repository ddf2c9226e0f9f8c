"""These tests give the process a GPU for good, so they run apart from the others."""

import os
from pathlib import Path

import pytest

SDK = Path(__file__).parents[2] / "build/tests/sdk"


def pytest_addoption(parser):
    parser.addoption("--whole", action="store_true", help="run every program, and 1,000 fuzzed graphs")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--whole"):
        items[:] = [item for item in items if not item.get_closest_marker("whole")]


def pytest_configure(config):
    config.addinivalue_line("markers", "whole: runs only with --whole")


@pytest.fixture(autouse=True, scope="session")
def sdk(tmp_path_factory):
    assert (SDK / "lib/libmcruntime.so").exists(), "run `make build` first"
    os.environ.update(
        MACA_PATH=str(SDK), ROCM_PATH=str(SDK), FUSEWRIGHT_CACHE_DIR=str(tmp_path_factory.mktemp("cache"))
    )
    return SDK
