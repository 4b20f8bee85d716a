"""Decides when to compile a model for a range of sizes, and which sizes to make symbolic.

These choices affect only speed. A range gives the same bits as a program for one shape, and a call that has no range is
compiled for its shape.
"""

import dataclasses
import functools
import logging
from collections.abc import Callable, Hashable, Iterator, Sequence

import torch

from .._core import gpu
from .._core.cache import LruCache
from .layers import is_layer
from .lowering import memory_order
from .models import Call, current_modes
from .range_call import RangeCall, RangeResult, Setup, trace
from .symbols import Symbols
from .upcasts import Upcasts

_log = logging.getLogger("rp_mlir")
# A model whose code asks much about its sizes would need a range for each of them.
_MOST_RANGES = 8
_MOST_SINGLE_RANGES = 3
_LEAST_LAYERS = 4


@dataclasses.dataclass
class _Family:
    """The calls that differ only in their numbers."""

    ranges: list[RangeCall] = dataclasses.field(default_factory=list)
    # The numbers of the last call that was compiled, and the positions at which calls have differed.
    last: tuple[int, ...] | None = None
    varied: set[int] = dataclasses.field(default_factory=set)
    # How many calls at fixed sizes in a row could not be repeated without their Python code.
    impure_calls: int = 0
    # Whether the last call got no range, and whether one got none although it could be repeated.
    has_failed: bool = False
    is_hopeless: bool = False

    @property
    def is_differentiated(self) -> bool:
        return any(each.is_differentiated for each in self.ranges)

    def may_get_range(self) -> bool:
        is_full = len(self.ranges) >= _MOST_RANGES or sum(x.is_single for x in self.ranges) >= _MOST_SINGLE_RANGES
        return not (is_full or self.is_differentiated or self.is_hopeless or self.impure_calls > 1)


@functools.lru_cache(maxsize=64)
def _order_of(shape: torch.Size, strides: tuple[int, ...]) -> tuple[int, ...]:
    """The tensors of a cache are many, and have one layout."""
    return tuple(memory_order(torch.empty_strided(shape, strides, device="meta")) or ())


def kind_of(x: torch.Tensor) -> Hashable:
    """All that a range assumes about a tensor, apart from its sizes."""
    return x.ndim, x.dtype, x.requires_grad, x.is_cpu, x.is_conj(), _order_of(x.shape, x.stride())


def family_key(call: Call) -> Hashable:
    return call.given.skeleton[:2], tuple(map(kind_of, call.given.tensors)), current_modes()


def _may_need_no_backward(call: Call) -> bool:
    """Whether this is a call of a deep model in eval mode that only lacks `torch.no_grad()`.

    Like a range, its program then has no backward pass until one is asked for, and so its equal layers are shared.
    """
    model = call.model
    if not (torch.is_grad_enabled() and isinstance(model, torch.nn.Module)) or model.training:
        return False
    layers = sum(is_layer(path, module) for path, module in model.named_modules())
    return layers >= _LEAST_LAYERS and any(x.requires_grad for x in model.parameters())


def _choices(call: Call, varied: set[int], weights: Sequence[bool]) -> Iterator[dict[int, Hashable]]:
    """Yields the positions of the numbers to make symbolic, each with a name that equal sizes share.

    The first choice adds each size that may be a batch or a length, so that one program serves when those change too.
    Any that must equal a weight's size becomes fixed in the trace.
    """
    numbers, names, likely = call.numbers(), list[Hashable](), set()
    # A first dimension of 1 is a batch only if no tensor has a larger one. Otherwise it is being broadcast.
    data = [
        x.ndim and not (is_weight or isinstance(x, torch.nn.Parameter)) and x.numel()
        for x, is_weight in zip(call.given.tensors, weights, strict=True)
    ]
    is_single = all(x.shape[0] == 1 for x, is_data in zip(call.given.tensors, data, strict=True) if is_data)
    for x, is_data in zip(call.given.tensors, data, strict=True):
        for dim, size in enumerate(x.shape):
            holds_features = dim == x.ndim - 1 and dim > 0 and (x.is_floating_point() or x.is_complex())
            if is_data and not holds_features and (size > 1 or (dim == 0 and is_single)):
                likely.add(len(names))
            names.append((x.ndim, dim, size))
    names += numbers[len(names) :]
    changing = {position for position in varied if numbers[position] > 1}
    for positions in dict.fromkeys((frozenset(likely | changing), frozenset(changing))):
        if positions:
            yield {position: names[position] for position in sorted(positions)}


class Ranges:
    """One model's programs for ranges of sizes. Both ways to run a call give None if no range serves it."""

    def __init__(self, setup: Setup, is_wanted: bool) -> None:
        self._setup, self._is_wanted = setup, is_wanted and not gpu.is_chosen(setup.options)
        self._families: LruCache[_Family] = LruCache()

    def run(self, call: Call, key: Hashable) -> RangeResult | None:
        """`key` is the call's `family_key`."""
        family = self._families.find(key)
        if not family or family.is_differentiated:
            return None
        numbers = call.numbers()
        return next(filter(None, (each.run(call, numbers) for each in family.ranges)), None)

    def note_exact_call(self, call: Call, is_pure: bool) -> None:
        family = self._families.get(family_key(call), _Family)
        family.impure_calls = 0 if is_pure else family.impure_calls + 1
        # A model's first call may fill its caches, and so have effects that the next will not have.
        family.is_hopeless |= is_pure and family.has_failed
        family.has_failed = False

    def compile_and_run(self, call: Call, find_upcasts: Callable[[], Upcasts]) -> RangeResult | None:
        family, numbers, setup = self._families.get(family_key(call), _Family), call.numbers(), self._setup
        last, family.last = family.last or numbers, numbers
        family.varied |= {position for position, number in enumerate(numbers) if number != last[position]}
        if not family.is_differentiated:
            family.ranges = [each for each in family.ranges if each.guards.matches(call.given.tensors)]
        has_symbols = bool(family.varied) or setup.is_generating
        is_wanted = self._is_wanted and (has_symbols or _may_need_no_backward(call))
        if not (is_wanted and family.may_get_range() and all(x.numel() for x in call.given.tensors)):
            return None
        for compiled in self._attempts(call, family, has_symbols, find_upcasts):
            if result := compiled.run(call, numbers):
                if compiled.is_single:
                    _log.info("%s is compiled for one shape: its code needs a size as a plain number", call.name)
                family.ranges.append(compiled)
                return result
        family.has_failed = True
        return None

    def _attempts(
        self, call: Call, family: _Family, has_symbols: bool, find_upcasts: Callable[[], Upcasts]
    ) -> Iterator[RangeCall]:
        """Any error that the call itself causes will recur when it is recorded for its shape."""
        numbers, options = call.numbers(), self._setup.options
        try:
            exact = trace(call, options, find_upcasts())
        except Exception as error:
            _log.info("%s is compiled for each shape: %s", call.name, error)
            return
        first = len(numbers) - len(call.given.skeleton.integers)
        varied = family.varied | {first + number for number in exact.changed_integers}
        for names in _choices(call, varied, call.weights(options)) if has_symbols else [{}]:
            varying = [position for position in names if position in family.varied] or list(names)
            try:
                compiled = RangeCall(
                    exact, Symbols(numbers, names) if names else None, varying, find_upcasts(), self._setup
                )
            except Exception as error:
                _log.info(
                    "%s is not compiled for a range: %s", call.name, error, exc_info=_log.isEnabledFor(logging.DEBUG)
                )
            else:
                yield compiled
