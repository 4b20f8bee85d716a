"""Records the recurrence of a model such as Mamba as one op, which becomes a loop.

In eager mode and in an export, transformers runs a Python loop over the tokens, and every step would have to be
recorded and compiled. Under `torch.compile` it calls `associative_scan` instead. rp takes that path, but combines the
tokens from first to last, which is the arithmetic of the Python loop.
"""

import contextlib
import functools
import importlib
import threading
import types
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import torch

from .private import ASSOCIATIVE_SCAN_MODULE, no_torch_function
from .recorder import Recorder
from .steps import Branch, Replay, inputs_of, key_of
from .watcher import unwatched

_IS_EXPORTING = "is_torchdynamo_exporting"
# Each function that combines two steps, and its number by its key. The op takes that number.
BODIES: list[Branch] = []
_numbers: dict[Hashable, int] = {}

torch.library.define("rp::scan", "(Tensor[] sequences, int dim, int body) -> Tensor[]")
torch.library.register_fake("rp::scan", lambda sequences, *_: [x.new_empty(x.shape) for x in sequences])


@torch.library.impl("rp::scan", "CPU")  # type: ignore[untyped-decorator]
def _scan_eagerly(sequences: Sequence[torch.Tensor], dim: int, body: int) -> list[torch.Tensor]:
    inputs, steps, outputs = BODIES[body]
    states = [[x.select(dim, 0) for x in sequences]]
    for position in range(1, sequences[0].shape[dim]):
        replay = Replay(dict(zip(inputs, (*states[-1], *(x.select(dim, position) for x in sequences)), strict=True)))
        replay.catch_up(steps)
        states.append(list(map(replay.value_of, outputs)))
    return [torch.stack(each, dim) for each in zip(*states, strict=True)]


def _has_recurrence(frame: types.FrameType) -> bool:
    """Whether this call chooses between the two ways, and needs no gradients, which rp's loop does not have."""
    names = frame.f_code.co_names
    if ASSOCIATIVE_SCAN_MODULE not in names or _IS_EXPORTING not in frame.f_globals.keys() & names:
        return False
    given = (x for x in frame.f_locals.values() if isinstance(x, torch.Tensor | torch.nn.Module))
    with no_torch_function():
        return not (torch.is_grad_enabled() and any(getattr(x, "requires_grad", True) for x in given))


def _record(
    recorder: Recorder, combine: Callable[..., Any], sequences: Sequence[torch.Tensor], dim: int, **_: object
) -> Any:
    earlier, later = ([x.select(dim, 0) for x in sequences] for _ in range(2))
    outer, recorder.steps = recorder.steps, []
    try:
        results = combine(tuple(earlier), tuple(later))
    finally:
        steps, recorder.steps = recorder.steps, outer
    with unwatched(), no_torch_function():
        body = Branch(list(map(recorder.slot_of, (*earlier, *later))), steps, list(map(recorder.slot_of, results)))
        if not {*inputs_of(steps, body.outputs)} <= {*body.inputs}:
            raise recorder.find_origin().refuse("associative_scan", "must combine its two arguments alone")
        if (number := _numbers.setdefault(key_of(*body), len(BODIES))) == len(BODIES):
            BODIES.append(body)
    return tuple(torch.ops.rp.scan(list(sequences), dim % sequences[0].ndim, number))


@contextlib.contextmanager
def _replacing(namespace: dict[str, Any], name: str, function: Callable[..., Any]) -> Iterator[None]:
    """Other threads still get the original function."""
    original, thread = namespace[name], threading.get_ident()
    namespace[name] = lambda *given, **named: (function if threading.get_ident() == thread else original)(
        *given, **named
    )
    try:
        yield
    finally:
        namespace[name] = original


@contextlib.contextmanager
def _recording(recorder: Recorder, variables: dict[str, Any]) -> Iterator[None]:
    module, record = importlib.import_module(ASSOCIATIVE_SCAN_MODULE), functools.partial(_record, recorder)
    with _replacing(variables, _IS_EXPORTING, lambda: False), _replacing(vars(module), "associative_scan", record):
        yield


def context_for(recorder: Recorder, frame: types.FrameType) -> contextlib.AbstractContextManager[None] | None:
    """For such a call, returns a context in which it takes the path of `torch.compile`, and its scan is recorded."""
    return _recording(recorder, frame.f_globals) if _has_recurrence(frame) else None
