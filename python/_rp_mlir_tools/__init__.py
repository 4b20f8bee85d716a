"""Starts the command-line tools, whose code is in the extension module `rp_mlir._native`.

This is a package of its own because importing `rp_mlir` imports NumPy, which takes longer than most runs of a tool.
"""

import ctypes
import os
import signal
import sys
from functools import partial
from importlib.machinery import PathFinder
from importlib.util import find_spec


def _start(function: str) -> int:
    package = find_spec("rp_mlir")
    module = package and PathFinder.find_spec("_native", package.submodule_search_locations)
    if not module:
        sys.exit("error: the package rp_mlir has lost its extension module; install it again")
    # Undo what Python does at its start, so that Ctrl-C and a closed pipe end the tool as they end any program.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    arguments = (ctypes.c_char_p * (len(sys.argv) + 1))(*map(os.fsencode, sys.argv))
    return int(ctypes.CDLL(module.origin)[function](len(sys.argv), arguments))


rp_compile = partial(_start, "rpCompileMain")
rp_explain = partial(_start, "rpExplainMain")
rp_lsp_server = partial(_start, "rpLspServerMain")
rp_opt = partial(_start, "rpOptMain")
rp_run = partial(_start, "rpRunMain")
rp_sweep = partial(_start, "rpSweepMain")
rp_translate = partial(_start, "rpTranslateMain")
