"""Shows exactly what a tensor program computes when its numbers are narrower."""

from ._native import Error
from ._options import Options
from ._programs import Executable, compile, round
from ._studies import Report, sweep
from ._tracing import jit

__all__ = ["Error", "Executable", "Options", "Report", "compile", "jit", "round", "sweep"]
