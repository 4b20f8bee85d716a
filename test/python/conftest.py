import gc
import os
import signal
import sys

os.environ["JAX_PLATFORMS"] = "cpu"
# The tests' programs are small, and several run at once.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
os.environ["KMP_BLOCKTIME"] = "0"

import jax
import pytest

from tools import BIN

sys.path.insert(0, str(BIN.parent / "python"))
jax.config.update("jax_enable_x64", True)


@pytest.fixture(autouse=True, scope="module")
def short_collections():
    """The frameworks' imports leave a million objects, which each full collection would visit."""
    gc.collect()
    gc.freeze()


def pytest_sessionfinish():
    # Libraries would report the frozen objects as leaks.
    gc.unfreeze()


@pytest.fixture
def ctrl_c():
    """Has SIGINT raise KeyboardInterrupt, even in a background job, which starts with it ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)
