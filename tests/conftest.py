import gc
import os
import signal

import pytest
from hypothesis import HealthCheck, settings
from support import BACKENDS, GPU_BACKENDS, backend_or_skip

os.environ.setdefault("XDG_RUNTIME_DIR", "/tmp")  # Mesa complains without one
os.environ.setdefault("LP_NUM_THREADS", "0")  # its threads only slow such small kernels
gc.set_threshold(50_000)  # Numba makes many lasting objects
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, max_examples=60,
    suppress_health_check=list(HealthCheck),
)  # fmt: skip
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        # Mesa compiles every shader again for float32. Its gates stay among the quick tests.
        repeats_gpu = "gpu-f32" in item.name and item.path.parent.name in ("solver", "multigrid")
        if repeats_gpu or "plug_in" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _forbid_skip(item.config, (yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _forbid_skip(collector.config, (yield))


def _forbid_skip(config, report):
    if report.skipped and config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"--no-skips: {report.longrepr[2]}"
    return report


@pytest.fixture(params=BACKENDS)
def backend(request):
    return backend_or_skip(request.param)


@pytest.fixture(params=GPU_BACKENDS)
def gpu(request):
    return backend_or_skip(request.param)
