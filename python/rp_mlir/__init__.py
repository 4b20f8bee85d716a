"""Shows exactly what a tensor program computes when its numbers are narrower."""

# The package has three layers, and each imports only from the ones before it:
# 1. `_core` and the extension module, which know no framework.
# 2. `_jax` and `_torch`, the front ends, which do not import each other. `_checkpoints` builds on `_torch`.
# 3. The modules beside this file, which define the public functions. Only `_frontends` imports a front end.
# The command `rp`, in `_command`, is a user of these functions, and nothing here imports it.

from ._compile import Executable, compile
from ._core.options import Options
from ._explain import explain
from ._export import Exported, export
from ._fit import fit, save
from ._jit import jit
from ._load import load
from ._native import Error
from ._recipes import Recipe, calibrate, list_sites
from ._report import Report
from ._rounding import round
from ._studies import compare, sweep

__all__ = [
    "Error",
    "Executable",
    "Exported",
    "Options",
    "Recipe",
    "Report",
    "calibrate",
    "compare",
    "compile",
    "explain",
    "export",
    "fit",
    "jit",
    "list_sites",
    "load",
    "round",
    "save",
    "sweep",
]
