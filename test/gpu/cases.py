"""Runs named checks, each in a process of its own, since a fault on a GPU ruins the process that meets it."""

import argparse
import fnmatch
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

SECONDS_FOR_EACH = 120


def difference(got, wanted):
    """Says how two arrays differ in their bits, or returns None. Any NaN stands for any other."""
    if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        return f"the result is {got.dtype}{got.shape}, and should be {wanted.dtype}{wanted.shape}"
    bits = f"u{got.itemsize}"
    differs = (got.view(bits) != wanted.view(bits)) & ~((got != got) & (wanted != wanted))
    if not differs.any():
        return None
    first = tuple(np.argwhere(differs)[0].tolist())
    return f"{differs.sum()} of {got.size} elements differ; {first} is {got[first]!r}, and should be {wanted[first]!r}"


def run_apart(name):
    command = [sys.executable, sys.argv[0], "--here", name]
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=SECONDS_FOR_EACH)
        problem = result.returncode and f"{result.stderr.strip()[-2000:]} (exit status {result.returncode})"
    except subprocess.TimeoutExpired:
        problem = f"it did not end in {SECONDS_FOR_EACH} s"
    print(f"FAILED {name}: {problem}" if problem else f"passed {name}", flush=True)
    return not problem


def main(description, checks):
    """`checks` has a function for each name, which returns what is wrong, or None."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("patterns", nargs="*", default=["*"], help="the names of the checks to run, with wildcards")
    parser.add_argument("--here", metavar="NAME", choices=checks, help="run one check in this process, for a debugger")
    options = parser.parse_args()
    if options.here:
        sys.exit(checks[options.here]())
    names = [name for name in checks if any(fnmatch.fnmatchcase(name, pattern) for pattern in options.patterns)]
    if not names:
        parser.error(f"no check has such a name; the checks are {', '.join(checks)}")
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 8)) as pool:
        passed = sum(pool.map(run_apart, names))
    print(f"{passed} passed, {len(names) - passed} failed")
    sys.exit(passed < len(names))
