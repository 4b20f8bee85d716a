import os
import sys

os.environ["JAX_PLATFORMS"] = "cpu"
# The tests' programs are small, and several run at once.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
os.environ["KMP_BLOCKTIME"] = "0"

import jax

from tools import BIN

sys.path.insert(0, str(BIN.parent / "python"))
jax.config.update("jax_enable_x64", True)
