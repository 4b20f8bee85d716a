"""The command `rp`, which studies or quantizes a Hugging Face model on a text file.

Each subcommand is a module with `SUMMARY`, `add_arguments` and `run`. PyTorch and transformers take seconds to import,
so the modules that use them are imported only after everything else has been checked.
"""

import argparse
import contextlib
import importlib.metadata
import signal
import sys
import traceback
from collections.abc import Iterator, Sequence

from .._native import Error, count_ranks, join_ranks
from . import compare, explain, messages, outputs, quantize
from .outputs import Outcome, Status

_COMMANDS = {"compare": compare, "explain": explain, "quantize": quantize}
_STATUSES = (
    f"The exit status is {Status.WITHIN} if the result is within the tolerance, {Status.BEYOND} if it is beyond the "
    f"tolerance or broken, {Status.ERROR} if rp could not run, and {Status.INCONCLUSIVE} if the result is inconclusive."
)


class _Version(argparse.Action):
    """Looks the version up only on request, because a build folder is not an installed package."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        try:
            print("rp", importlib.metadata.version("rp-mlir"))
        except importlib.metadata.PackageNotFoundError:
            parser.error("the package rp-mlir is not installed, so it has no version")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "rp", description="Shows what narrower numbers do to a Hugging Face model.", epilog=_STATUSES
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="Print rp's version")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in _COMMANDS.items():
        summary = command.SUMMARY
        command.add_arguments(
            commands.add_parser(name, help=summary, description=summary, epilog=_STATUSES, allow_abbrev=False)
        )
    return parser


@contextlib.contextmanager
def _ending_at_ctrl_c() -> Iterator[None]:
    """Makes Ctrl-C end the process at once. A study would give a verdict on the windows so far, which may be a pass."""
    previous = signal.getsignal(signal.SIGINT)
    if previous is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def _refuse_ranks() -> None:
    """Each rank would do the same work, and write the same reports."""
    join_ranks()
    if (count := count_ranks()) > 1:
        raise Error(
            f"this command runs as one process, but was started on {count} ranks. Run it without mpirun or srun, or "
            "share a study among ranks with rp.sweep in Python"
        )


def main(command_line: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    arguments = _parser().parse_args(command_line)
    with _ending_at_ctrl_c():
        try:
            _refuse_ranks()
            with messages.quiet_libraries(arguments.verbose):
                outcome: Outcome = _COMMANDS[arguments.command].run(arguments)
            outputs.write(outcome, arguments)
        # A model's own code can raise anything. Python would then exit with 1, which is a verdict here.
        except Exception as error:
            if arguments.verbose:
                traceback.print_exc()
            print(f"rp: error: {error if isinstance(error, Error) else messages.describe(error)}", file=sys.stderr)
            return Status.ERROR
    return outcome.status
