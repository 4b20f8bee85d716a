"""Shows exactly what a tensor program computes when its numbers are narrower."""

from ._export import Exported, export
from ._models import jit
from ._native import Error
from ._options import Options
from ._programs import Executable, compile
from ._rounding import round
from ._studies import Report, sweep

__all__ = ["Error", "Executable", "Exported", "Options", "Report", "compile", "export", "jit", "round", "sweep"]
