"""Hands a study its batches, one at a time, when the extension module asks for them."""

import abc
import functools
import inspect
import os
import pickle
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from typing import IO, Any

from ._arrays import to_numpy
from ._core.arrays import Bytes, Signature, TensorType, bytes_of, to_bytes, types_of
from ._core.lowered import Lowered, Lowerer
from ._digests import digest_of, digest_of_function, digest_of_state
from ._frontends import library_of
from ._native import Error

_LABELS = "label", "labels", "shift_labels", "target", "targets"

Call = tuple[tuple[Any, ...], Mapping[str, Any]]
# The types and the bytes of a program's results.
Results = tuple[Signature, Sequence[Bytes]]


def as_call(batch: Any) -> Call:
    """Returns a call's arguments and keywords. A batch is one argument, a tuple or list of them, or a dict."""
    if isinstance(batch, Mapping):
        return (), batch
    return tuple(batch) if isinstance(batch, tuple | list) else (batch,), {}


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # A batch that is a slice of a data set must not bring the whole data set along.
        copy = library_of(value).copy_for_pickle(value)
        return NotImplemented if copy is None else copy.__reduce_ex__(pickle.HIGHEST_PROTOCOL)


class _NoSuchBatch(Exception):
    """The batches have run out. An IndexError could be confused with one that the data set raises."""


class _BatchStream:
    """Indexes any iterable of batches, and keeps only one batch in memory.

    With `repeats`, it saves the earlier batches in a temporary file, so that they can be read again.
    """

    def __init__(self, batches: Iterable[Any], repeats: bool) -> None:
        self._iterator = iter(batches)
        # Without `__iter__`, Python ends the iteration at any IndexError, so an early end is a hidden error.
        self._expected = 0 if hasattr(batches, "__iter__") else _count_of(batches) or 0
        self._spool: IO[bytes] | None = None
        self._offsets: dict[int, int] = {}
        self._read, self._last, self._gives_copies = 0, None, False
        if repeats:
            self._start_saving()

    def _start_saving(self) -> None:
        self._spool = self._spool or tempfile.TemporaryFile()  # noqa: SIM115 - `close` does that.

    def _save_last(self) -> None:
        if self._spool and self._read and self._read - 1 not in self._offsets:
            self._offsets[self._read - 1] = self._spool.seek(0, os.SEEK_END)
            _Pickler(self._spool, pickle.HIGHEST_PROTOCOL).dump(self._last)

    def keep(self) -> None:
        """From now on, saves the batches and gives copies, because an iterator may reuse a batch's memory."""
        self._start_saving()
        self._save_last()
        self._gives_copies = True

    def __getitem__(self, number: int) -> Any:
        while self._read <= number:
            try:
                self._last = next(self._iterator)
            except StopIteration:
                if self._read < self._expected:
                    raise Error(f"batch {self._read} of {self._expected} raised an IndexError") from None
                raise _NoSuchBatch from None
            self._read += 1
            self._save_last()
        if number == self._read - 1 and not self._gives_copies:
            return self._last
        if not self._spool or number not in self._offsets:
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


class _ProgramSource(abc.ABC):
    """Gives one model's program and arguments for the current batch."""

    # The compiler's options for this model, if they are not the study's.
    flags: Mapping[str, str] | None = None

    @functools.cached_property
    def lowered(self) -> Lowered:
        return self._lower_batch()

    @abc.abstractmethod
    def _lower_batch(self) -> Lowered: ...

    def keep_batches(self) -> None:
        """Lets `seek` return to the current batch and to later ones, and keeps their arrays from changing."""
        vars(self).pop("lowered", None)

    def shape(self) -> int:
        """Returns a number that is equal for batches that have the same program."""
        return hash(self.lowered.text)

    def program(self) -> tuple[str, str]:
        return self.lowered.name, self.lowered.text

    def inputs(self, signature: Signature, advice: str) -> list[Bytes]:
        return to_bytes(self.lowered.arrays, types_of(signature), advice, library_of)

    def unpack(self, results: Results) -> Any:
        signature, buffers = results
        # The study writes over its buffers, and a metric may keep or change what it gets.
        return self.lowered.unpack([buffer.copy() for buffer in buffers], types_of(signature))


class BatchSource(_ProgramSource):
    """Gives the program and the arguments for each batch, and scores the outputs. Studies.cpp calls its methods.

    Without `batches`, the arguments and keywords are the only batch. `names` lists further names that an array of
    labels or a mask may have.
    """

    def __init__(
        self,
        lower: Lowerer,
        arguments: tuple[Any, ...],
        keywords: Mapping[str, Any],
        batches: Iterable[Any] | None = None,
        select: Callable[[Any], Any] | None = None,
        metrics: Sequence[Callable[..., Any]] = (),
        repeats: bool = False,
        names: Iterable[str] = (),
    ) -> None:
        if batches is None:
            call = arguments[0] if len(arguments) == 1 else arguments or keywords
            batches, select = [call], lambda _: ()
        elif isinstance(batches, Mapping | str):
            raise TypeError(
                f"batches must be an iterable, not a {type(batches).__name__}; for a single batch, put it in a list"
            )
        self.count = _count_of(batches)
        self._batches = batches if isinstance(batches, Sequence) else _BatchStream(batches, repeats)
        self._lower, self._arguments, self._keywords = lower, arguments, keywords
        self._select, self._metrics = select, metrics
        self._number, self._names = -1, {*names, *_LABELS}
        self._metric_digest = "".join(map(digest_of_function, metrics))

    def close(self) -> None:
        if isinstance(self._batches, _BatchStream):
            self._batches.close()

    def keep_batches(self) -> None:
        if isinstance(self._batches, _BatchStream):
            self._batches.keep()
            self._number = -1

    def seek(self, number: int) -> bool:
        """Makes this batch the current one. Returns False if there is no such batch."""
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
    def _call(self) -> Call:
        return as_call(self._select(self._batch) if self._select else self._batch)

    def whole_call(self) -> Call:
        """Returns all the model's arguments for the current batch."""
        arguments, keywords = self._call
        return (*self._arguments, *arguments), {**self._keywords, **keywords}

    def _lower_batch(self) -> Lowered:
        return self._lower(*self.whole_call())

    def labels(self) -> list[tuple[str, tuple[int, ...], str, Bytes]]:
        """Returns the arrays that may be labels or masks. Item N of a tuple is `batch.N`, unless the model gets it."""
        unnamed, named = as_call(self._batch)
        given = set(map(id, (*self._arguments, *self._call[0], *self._call[1].values())))
        entries = {f"batch.{number}": x for number, x in enumerate(unnamed) if id(x) not in given}
        entries |= {str(key): x for key, x in named.items() if id(x) not in given or self._is_named(str(key))}
        entries |= self.lowered.named_inputs or {}
        arrays = {name: to_numpy(x) for name, x in entries.items() if self._may_be_labels(name, x)}
        return [(name, x.shape, TensorType(x.shape, x.dtype).element, bytes_of(x)) for name, x in arrays.items()]

    def _is_named(self, name: str) -> bool:
        return name in self._names or "mask" in name

    def _may_be_labels(self, name: str, array: Any) -> bool:
        dtype = library_of(array).dtype_of(array)
        return dtype is not None and (self._is_named(name) or dtype.kind in "biu")

    def metric_digest(self) -> str:
        return self._metric_digest + digest_of(self._batch) if self._metric_digest else ""

    def metric_state_digest(self) -> str:
        return "".join(map(digest_of_state, self._metrics))

    def score(self, number: int, outputs: Results, reference: Results) -> tuple[float, float]:
        return self.score_of(self, number, outputs, reference)

    def score_of(self, model: _ProgramSource, number: int, outputs: Results, reference: Results) -> tuple[float, float]:
        """Applies the metric with this number to the outputs of `model`, and returns its sum and its count."""
        metric = self._metrics[number]
        wants_reference = "reference" in inspect.signature(metric).parameters
        keywords = {"reference": self.unpack(reference)} if wants_reference else {}
        score = metric(model.unpack(outputs), self._batch, **keywords)
        try:
            total, count = map(float, score if isinstance(score, tuple | list) else (score, 1))
        except (TypeError, ValueError, RuntimeError):
            raise Error(f"a metric must return a number, or a sum and a count, but returned {score!r:.200}") from None
        if not count >= 0:
            raise Error(f"a metric's count must be 0 or more, but it was {count} for batch {self._number}")
        return total, count


class ComparedSource(_ProgramSource):
    """Gives another model the batches of a `BatchSource`, so that each is read only once."""

    def __init__(self, batches: BatchSource, name: str, lower: Lowerer, flags: Mapping[str, str]) -> None:
        self._batches, self._name, self._lower, self.flags = batches, name, lower, flags
        self.count, self._number = batches.count, 0

    def seek(self, number: int) -> bool:
        if number != self._number:
            self._number = number
            vars(self).pop("lowered", None)
        return self._batches.seek(number)

    def _lower_batch(self) -> Lowered:
        try:
            return self._lower(*self._batches.whole_call())
        # The model's own code can raise anything, and would not say which of the models it is.
        except Exception as error:
            why = error if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            raise Error(
                f"the model '{self._name}' cannot run on the reference's batch {self._number}: {why}"
            ) from error

    def score(self, number: int, outputs: Results, reference: Results) -> tuple[float, float]:
        return self._batches.score_of(self, number, outputs, reference)
