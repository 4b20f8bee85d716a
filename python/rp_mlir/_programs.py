"""Compiles and runs program text."""

import functools
from collections.abc import Sequence
from typing import Any, Literal, TypedDict, TypeVar, Unpack, cast

from . import _native
from ._arrays import TensorType, from_bytes, to_bytes, to_numpy, types_of

Array = TypeVar("Array")


class SharedOptions(TypedDict, total=False):
    """rp-run's and rp-sweep's flags of these names."""

    round_at: str
    accumulate: str | None
    precision_model: Literal["cpu", "tpu", "gpu"]
    seed: int
    threads: int | None
    entry: str


class Options(SharedOptions, total=False):
    """rp-run's flags of these names."""

    round: str | None
    optimize: bool


def check_names(options: SharedOptions, known: type) -> None:
    if unknown := options.keys() - known.__annotations__.keys():
        raise TypeError(f"unknown option {min(unknown)!r}; the options are {', '.join(known.__annotations__)}")


def load(text: str, name: str, options: SharedOptions) -> _native.Program:
    models, model = _native.PrecisionModel.__members__, options.get("precision_model", "cpu")
    if model not in models:
        raise _native.Error(f"unknown precision model {model!r}; the models are {', '.join(models)}")
    return _native.Program(text, name, options.get("entry", "main"), models[model], options.get("threads"))


class Executable:
    """A compiled program. `inputs` and `results` give each tensor's shape and dtype."""

    def __init__(self, text: str, name: str, options: Options) -> None:
        check_names(options, Options)
        self._program = load(text, name, options)
        self.inputs, self.results = types_of(self._program.inputs), types_of(self._program.results)
        roundings = options.get("round"), options.get("round_at"), options.get("accumulate")
        self._program.compile(*roundings, options.get("seed", 0), options.get("optimize", True))

    def run(self, arguments: Sequence[Any], like: Sequence[object] = ()) -> list[Any]:
        """The results, as arrays of the framework that `like`, or else the arguments, come from."""
        outputs = self._program.run(to_bytes(arguments, self.inputs))
        return [from_bytes(data, tensor, like or arguments) for data, tensor in zip(outputs, self.results, strict=True)]

    def __call__(self, *arguments: Any) -> Any:
        """The result, or a tuple unless there is just one."""
        results = self.run(arguments)
        return results[0] if len(results) == 1 else tuple(results)


def compile(text: str, **options: Unpack[Options]) -> Executable:
    """Compiles rp, StableHLO or HLO text."""
    return Executable(text, "<program>", options)


@functools.lru_cache(maxsize=64)
def _rounding(tensor: TensorType, format: str, seed: int) -> Executable:
    identity = f"func.func @main(%x: {tensor}) -> {tensor} {{ return %x : {tensor} }}"
    return compile(identity, round=format, seed=seed)


def round(x: Array, format: str, *, seed: int = 0) -> Array:
    """Rounds a float array to a format, and keeps its dtype. Blocks run along the last dimension."""
    array = to_numpy(x)
    tensor = TensorType(array.shape, array.dtype)
    if not array.dtype.name.removeprefix("b").startswith("float") or array.itemsize > 8:
        raise _native.Error(f"expected an array of floats to round, but found {tensor}")
    return cast(Array, _rounding(tensor, format, seed)(x))
