"""Traces a JAX function: to run it on rp, or to hand its program to a study or an export."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar, cast

import jax
import numpy as np

from .. import _native
from .._core import gpu
from .._core.argnums import ArgumentSelection, weight_arguments
from .._core.arrays import NUMPY, ArrayLibrary, Bytes, TensorType, bytes_of
from .._core.cache import KEPT_PROGRAMS, LruCache
from .._core.compiled import CompiledProgram, OutOfRange, ResidentPrograms, compile_for_range
from .._core.lowered import Lowered
from .._core.options import Names, Numbers, Options, as_flags, without_weights
from . import lowering, private, saved
from .arrays import JAX, library_of

Tree = TypeVar("Tree")


class _Function:
    """A JAX function, and which of its arguments are static."""

    def __init__(self, function: Callable[..., object], numbers: Numbers = None, names: Names = None) -> None:
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self.original = function
        self.numbers, self.names = ArgumentSelection.of(function, numbers, names)
        self.jitted = jax.jit(function, keep_unused=True, static_argnums=self.numbers, static_argnames=self.names)


class _Call:
    """A call's arguments, flattened and typed as `jax.jit` would do it.

    `leaves` holds them as NumPy arrays. With `has_gpu`, the arrays that are on a GPU stay JAX's.
    """

    def __init__(
        self, function: _Function, arguments: tuple[Any, ...], keywords: Mapping[str, Any], has_gpu: bool = False
    ) -> None:
        self.function = function
        dynamic: dict[int | str, Any] = dict(enumerate(arguments))
        dynamic.update(keywords.items())
        places = [number + len(arguments) if number < 0 else number for number in function.numbers]
        self.static = {place: dynamic.pop(place) for place in (*places, *function.names) if place in dynamic}
        self.places = sorted(dynamic, key=lambda place: (isinstance(place, str), place))
        leaves, self.tree = jax.tree.flatten([dynamic[place] for place in self.places])
        self.leaves: list[Any] = []
        self.is_on_gpu = False
        # The results are JAX arrays if any argument is one.
        self.result_library: ArrayLibrary = NUMPY
        # Each leaf's shape, its dtype, and whether that is weak.
        self.types: list[tuple[tuple[int, ...], Any, bool]] = []
        canonical = jax.dtypes.canonicalize_dtype
        for leaf in leaves:
            if type(leaf) in (int, float, complex):
                # An integer that does not fit raises OverflowError.
                array = np.asarray(leaf, canonical(type(leaf)))
                self.types.append(((), array.dtype, True))
            elif type(leaf) is np.ndarray or not isinstance(leaf, jax.Array):
                array = NUMPY.to_numpy(leaf)
                array = array.astype(canonical(array.dtype), copy=False)
                self.types.append((array.shape, array.dtype, False))
            elif isinstance((aval := leaf.aval).dtype, np.dtype):
                stays = has_gpu and JAX.is_on_gpu(leaf)
                array = (jax.numpy if stays else np).asarray(leaf, canonical(aval.dtype))
                self.is_on_gpu |= stays
                self.result_library = JAX
                self.types.append((array.shape, array.dtype, aval.weak_type))
            else:
                array = np.asarray(jax.random.key_data(leaf))
                self.result_library = JAX
                self.types.append((leaf.shape, leaf.dtype, False))
            self.leaves.append(array)

    def key(self) -> Hashable:
        """Two calls have equal keys if one program can run both."""
        try:
            static = frozenset((place, type(value), value) for place, value in self.static.items())
        except TypeError as error:
            raise ValueError(f"a static argument of {self.function.name} is not hashable: {error}") from None
        return self.tree, tuple(self.places), tuple(self.types), static, private.trace_settings()

    def owners_of_leaves(self) -> list[int | str]:
        """For each leaf, returns the position or keyword of the argument that holds it."""
        parts = cast(Any, self.tree).children()
        return [place for place, part in zip(self.places, parts, strict=True) for _ in range(part.num_leaves)]

    def unpack(self, results: Any, buffers: Sequence[Bytes], types: Sequence[TensorType]) -> Any:
        """Builds the function's return value. `results` is the pytree that `lower` returned."""
        return jax.tree.unflatten(jax.tree.structure(results), self.result_library.from_bytes(buffers, types))

    def lower(self, options: Mapping[str, Any], constants: list[Bytes] | None = None) -> tuple[str, Any]:
        """Returns the function's StableHLO for these arguments, and a pytree of its results' types."""
        types = [jax.ShapeDtypeStruct(shape, dtype, weak_type=is_weak) for shape, dtype, is_weak in self.types]
        every = self.static | dict(zip(self.places, jax.tree.unflatten(self.tree, types), strict=True))
        keywords = {place: value for place, value in every.items() if isinstance(place, str)}
        arguments = [every[number] for number in range(len(every) - len(keywords))]
        flags = as_flags({"precision_model": options.get("precision_model")}, _native.PROGRAM_OPTIONS)
        lowered = lowering.lower(self.function.jitted.trace(*arguments, **keywords), _native.precision_model(flags))
        return lowering.text_of(lowered, self.are_weights(options), constants), lowered.out_info

    def are_weights(self, options: Mapping[str, Any]) -> list[bool]:
        """For each leaf, whether it is a weight."""
        keywords = [place for place in (*self.static, *self.places) if isinstance(place, str)]
        count = len(self.static) + len(self.places) - len(keywords)
        weights = weight_arguments(self.function.original, options, count, keywords)
        return [place in weights for place in self.owners_of_leaves()]


class _CompiledCall:
    """The compiled program for all the calls that have one key."""

    def __init__(self, call: _Call, options: Options, residents: ResidentPrograms) -> None:
        constants: list[Bytes] = []
        text, results = call.lower(options, constants)
        self._program = CompiledProgram(text, call.function.name, without_weights(options), residents, constants)
        infos, self._tree = jax.tree.flatten(results)
        # Only random keys have a dtype that is not NumPy's.
        self._keys = {number: info.dtype for number, info in enumerate(infos) if not isinstance(info.dtype, np.dtype)}

    def run(self, call: _Call) -> Any:
        program = self._program
        if call.is_on_gpu:
            outputs = program.run_on_gpu(call.leaves, library_of)
        else:
            outputs = call.result_library.from_bytes(program.run(list(map(bytes_of, call.leaves))), program.results)
        for number, dtype in self._keys.items():
            outputs[number] = private.wrap_keys(outputs[number], dtype)
        return jax.tree.unflatten(self._tree, outputs)


class _CompiledExport:
    """The program for all the shapes that an export allows."""

    def __init__(self, exported: Any, call: _Call, options: Options, residents: ResidentPrograms) -> None:
        text = saved.symbolic_text(exported, call.are_weights(options))
        self._program = CompiledProgram(text, call.function.name, without_weights(options), residents)
        self._tree = exported.out_tree

    @staticmethod
    def may_run(exported: Any, call: _Call, arguments: Any, keywords: Any) -> bool:
        avals = *exported.in_avals, *exported.out_avals
        return (
            any(jax.export.is_symbolic_dim(size) for aval in avals for size in aval.shape)
            and all(isinstance(aval.dtype, np.dtype) for aval in avals)
            and not call.static
            and jax.tree.structure((arguments, dict(keywords))) == exported.in_tree
        )

    def run(self, call: _Call) -> Any:
        types = [TensorType(x.shape, x.dtype) for x in call.leaves]
        results = self._program.run_in_range(types, list(map(bytes_of, call.leaves)))
        return jax.tree.unflatten(self._tree, call.result_library.from_bytes(*results))


class Jitted:
    """Runs a function on rp. It compiles it again whenever `jax.jit` would, unless it is an export's."""

    def __init__(
        self,
        function: Any,
        options: Options,
        static_argnums: Numbers,
        static_argnames: Names,
        residents: ResidentPrograms,
    ) -> None:
        self._function, self._options = _Function(function, static_argnums, static_argnames), options
        self._programs: LruCache[_CompiledCall] = LruCache(KEPT_PROGRAMS)
        self._residents = residents
        self._exported = saved.EXPORTS.get(function) if inspect.isfunction(function) else None
        self._for_range: LruCache[tuple[_CompiledExport | None]] = LruCache()

    def _compile_export(self, call: _Call) -> tuple[_CompiledExport | None]:
        compile = functools.partial(_CompiledExport, self._exported, call, self._options, self._residents)
        return (compile_for_range(call.function.name, self._options, compile),)

    def __call__(self, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> Any:
        call = _Call(self._function, arguments, keywords, gpu.is_chosen(self._options))
        if self._exported and _CompiledExport.may_run(self._exported, call, arguments, keywords):
            (program,) = self._for_range.get(None, lambda: self._compile_export(call))
            with contextlib.suppress(OutOfRange):
                if program:
                    return program.run(call)
        return self._programs.get(call.key(), lambda: _CompiledCall(call, self._options, self._residents)).run(call)


class JaxLowerer:
    """Gives a function's program for each call. It traces once for each combination of types."""

    def __init__(self, function: Any, options: Mapping[str, Any], numbers: Numbers, names: Names) -> None:
        self._function, self._options = _Function(function, numbers, names), options
        self._texts: LruCache[tuple[str, Any]] = LruCache()

    def __call__(self, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> Lowered:
        call = _Call(self._function, arguments, keywords)
        text, results = self._texts.get(call.key(), lambda: call.lower(self._options))
        unpack = functools.partial(call.unpack, results)
        return Lowered(self._function.name, text, call.leaves, (), call.owners_of_leaves, unpack)


def _is_narrow(array: Any) -> bool:
    return hasattr(array, "dtype") and jax.numpy.issubdtype(array.dtype, np.floating) and array.dtype.itemsize < 4


def has_narrow_arrays(tree: object) -> bool:
    """Whether the pytree has floats of fewer than 32 bits."""
    return any(map(_is_narrow, jax.tree.leaves(tree)))


def widen_arrays(tree: Tree) -> Tree:
    """Converts the pytree's floats of fewer than 32 bits to f32."""
    return cast(Tree, jax.tree.map(lambda x: x.astype(np.float32) if _is_narrow(x) else x, tree))
