"""A study's batches, as the compiled half asks for them."""

import functools
import inspect
import os
import pickle
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from typing import Any

from ._arrays import DTYPES_BY_NAME, Bytes, TensorType, bytes_of, is_from, to_bytes, to_numpy, types_of
from ._digests import digest_of, digest_of_function, digest_of_state
from ._lowered import Lowered
from ._models import Lowerer
from ._native import Error

Signature = Sequence[tuple[Sequence[int], str]]
_LABELS = "label", "labels", "shift_labels", "target", "targets"


def as_call(batch: Any) -> tuple[tuple[Any, ...], Mapping[str, Any]]:
    """A batch is an argument, a tuple or list of them, or a dict of keywords."""
    if isinstance(batch, Mapping):
        return (), batch
    return tuple(batch) if isinstance(batch, tuple | list) else (batch,), {}


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # A slice of a data set would bring all of it along.
        if is_from("torch", "Tensor", value) and value.untyped_storage().nbytes() > value.nbytes:
            return value.detach().clone().__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        return NotImplemented


class _NoSuchBatch(Exception):
    """An IndexError would pass for one of the data set's own."""


class Stream:
    """Any iterable by number, of which one batch is in memory. With `repeats`, earlier ones lie in a temporary file."""

    def __init__(self, batches: Iterable[Any], repeats: bool) -> None:
        self._iterator = iter(batches)
        # Python ends the iteration over such an object at any IndexError.
        self._least = 0 if hasattr(batches, "__iter__") else _count_of(batches) or 0
        self._spool = tempfile.TemporaryFile() if repeats else None  # noqa: SIM115 - `close` does that.
        self._offsets: list[int] = []
        self._read, self._last = 0, None

    def __getitem__(self, number: int) -> Any:
        while self._read <= number:
            try:
                self._last = next(self._iterator)
            except StopIteration:
                if self._read < self._least:
                    raise Error(f"batch {self._read} of {self._least} raised an IndexError") from None
                raise _NoSuchBatch from None
            self._read += 1
            if self._spool:
                self._offsets.append(self._spool.seek(0, os.SEEK_END))
                _Pickler(self._spool, pickle.HIGHEST_PROTOCOL).dump(self._last)
        if number == self._read - 1:
            return self._last
        if not self._spool:
            raise Error("there are more batches than their len() says")
        self._spool.seek(self._offsets[number])
        return pickle.load(self._spool)

    def close(self) -> None:
        if self._spool:
            self._spool.close()


def _count_of(batches: Iterable[Any]) -> int | None:
    try:
        return len(batches) if isinstance(batches, Sized) else None
    except TypeError:  # A DataLoader has the method even if its data set has no length.
        return None


class Source:
    """Gives each batch's program and arguments, and scores its outputs. Without `batches`, the call is one batch."""

    def __init__(
        self,
        lower: Lowerer,
        arguments: tuple[Any, ...],
        keywords: Mapping[str, Any],
        batches: Iterable[Any] | None = None,
        select: Callable[[Any], Any] | None = None,
        metric: Callable[..., Any] | None = None,
        repeats: bool = False,
        names: Iterable[str] = (),
    ) -> None:
        """`names` may be those of a batch's labels or masks."""
        if batches is None:
            call = arguments[0] if len(arguments) == 1 else arguments or keywords
            batches, select = [call], lambda _: ()
        elif isinstance(batches, Mapping | str):
            raise TypeError(f"batches is an iterable of batches, not a {type(batches).__name__}; put one in a list")
        self.count = _count_of(batches)
        self._batches = batches if isinstance(batches, Sequence) else Stream(batches, repeats)
        self._lower, self._arguments, self._keywords = lower, arguments, keywords
        self._select, self._metric = select, metric
        self._number, self._names = -1, {*names, *_LABELS}
        self._of_metric = metric and digest_of_function(metric)

    def close(self) -> None:
        if isinstance(self._batches, Stream):
            self._batches.close()

    def seek(self, number: int) -> bool:
        if number != self._number:
            if isinstance(self._batches, Sequence) and number >= len(self._batches):
                return False
            try:
                self._batch = self._batches[number]
            except _NoSuchBatch:
                return False
            self._number = number
            vars(self).pop("_call", None)
            vars(self).pop("lowered", None)
        return True

    @functools.cached_property
    def _call(self) -> tuple[tuple[Any, ...], Mapping[str, Any]]:
        return as_call(self._select(self._batch) if self._select else self._batch)

    @functools.cached_property
    def lowered(self) -> Lowered:
        arguments, keywords = self._call
        return self._lower((*self._arguments, *arguments), {**self._keywords, **keywords})

    def shape(self) -> int:
        return hash(self.lowered.text)

    def program(self) -> tuple[str, str]:
        return self.lowered.name, self.lowered.text

    def inputs(self, signature: Signature, advice: str) -> list[Bytes]:
        return to_bytes(self.lowered.arrays, types_of(signature), advice)

    def labels(self) -> list[tuple[str, tuple[int, ...], str, Bytes]]:
        """The batch's arrays that may be labels or masks. A tuple's that the model is not given are `batch.N`."""
        unnamed, named = as_call(self._batch)
        given = set(map(id, (*self._arguments, *self._call[0], *self._call[1].values())))
        entries = {f"batch.{number}": x for number, x in enumerate(unnamed) if id(x) not in given}
        entries |= {str(key): x for key, x in named.items() if id(x) not in given or self._is_named(str(key))}
        entries |= self.lowered.given or {}
        arrays = {name: to_numpy(x) for name, x in entries.items() if self._may_tell(name, x)}
        return [(name, x.shape, TensorType(x.shape, x.dtype).element, bytes_of(x)) for name, x in arrays.items()]

    def _is_named(self, name: str) -> bool:
        return name in self._names or "mask" in name

    def _may_tell(self, name: str, array: Any) -> bool:
        dtype = DTYPES_BY_NAME.get(str(getattr(array, "dtype", "")).removeprefix("torch."))
        return dtype is not None and (self._is_named(name) or dtype.kind in "biu")

    def metric_digest(self) -> str:
        return self._of_metric + digest_of(self._batch) if self._of_metric else ""

    def metric_state_digest(self) -> str:
        return digest_of_state(self._metric)

    def score(self, signature: Signature, outputs: Sequence[Bytes], reference: Sequence[Bytes]) -> tuple[float, float]:
        assert self._metric

        def unpack(buffers: Sequence[Bytes]) -> Any:
            # The study writes over its buffers, and the metric may keep or change what it gets.
            return self.lowered.unpack([buffer.copy() for buffer in buffers], types_of(signature))

        wants_reference = "reference" in inspect.signature(self._metric).parameters
        score = self._metric(
            unpack(outputs), self._batch, **{"reference": unpack(reference)} if wants_reference else {}
        )
        try:
            total, count = map(float, score if isinstance(score, tuple | list) else (score, 1))
        except (TypeError, ValueError, RuntimeError):
            raise Error(f"a metric gives a number, or a sum and a count, but this one gave {score!r:.200}") from None
        if not count >= 0:
            raise Error(f"a metric's count is 0 or more, but it was {count} for batch {self._number}")
        return total, count
