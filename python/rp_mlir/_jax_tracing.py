"""Turns JAX functions into programs."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from . import _gpu, _native
from ._arrays import Bytes, TensorType, bytes_of, from_bytes, to_numpy
from ._options import Names, Numbers, Options, as_flags, without_weights
from ._places import Places, weight_places
from ._programs import KEPT_PROGRAMS, Executable, Recent, Residents


class Function:
    """A JAX function, and which of its arguments are static."""

    def __init__(self, function: Callable[..., object], numbers: Numbers = None, names: Names = None) -> None:
        import jax

        self.name: str = getattr(function, "__name__", type(function).__name__)
        self.original = function
        self.numbers, self.names = Places.of(function, numbers, names)
        self.jitted = jax.jit(function, keep_unused=True, static_argnums=self.numbers, static_argnames=self.names)


class Call:
    """A call's arguments as `jax.jit` would take them. Its leaves are NumPy's, but `has_gpu` keeps those on one."""

    def __init__(
        self, function: Function, arguments: tuple[Any, ...], keywords: dict[str, Any], has_gpu: bool = False
    ) -> None:
        import jax

        self.function = function
        dynamic: dict[int | str, Any] = dict(enumerate(arguments))
        dynamic.update(keywords.items())
        places = [number + len(arguments) if number < 0 else number for number in function.numbers]
        self.static = {place: dynamic.pop(place) for place in (*places, *function.names) if place in dynamic}
        self.places = sorted(dynamic, key=lambda place: (isinstance(place, str), place))
        self.given, self.tree = jax.tree.flatten([dynamic[place] for place in self.places])
        self.leaves: list[Any] = []
        self.is_on_gpu = False
        # Each leaf's shape, its dtype, and whether that is weak.
        self.types: list[tuple[tuple[int, ...], Any, bool]] = []
        canonical = jax.dtypes.canonicalize_dtype
        for leaf in self.given:
            if type(leaf) in (int, float, complex):
                # An integer that does not fit raises OverflowError.
                array = np.asarray(leaf, canonical(type(leaf)))
                self.types.append(((), array.dtype, True))
            elif type(leaf) is np.ndarray or not isinstance(leaf, jax.Array):
                array = to_numpy(leaf)
                array = array.astype(canonical(array.dtype), copy=False)
                self.types.append((array.shape, array.dtype, False))
            elif isinstance((aval := leaf.aval).dtype, np.dtype):
                stays = has_gpu and _gpu.is_on_gpu(leaf)
                array = (jax.numpy if stays else np).asarray(leaf, canonical(aval.dtype))
                self.is_on_gpu |= stays
                self.types.append((array.shape, array.dtype, aval.weak_type))
            else:
                array = np.asarray(jax.random.key_data(leaf))
                self.types.append((leaf.shape, leaf.dtype, False))
            self.leaves.append(array)

    def key(self) -> Hashable:
        """Equal for calls that one program serves."""
        from . import _jax

        try:
            static = frozenset((place, type(value), value) for place, value in self.static.items())
        except TypeError as error:
            raise ValueError(f"a static argument of {self.function.name} is not hashable: {error}") from None
        return self.tree, tuple(self.places), tuple(self.types), static, _jax.settings()

    def places_of_leaves(self) -> list[int | str]:
        parts = cast(Any, self.tree).children()
        return [place for place, part in zip(self.places, parts, strict=True) for _ in range(part.num_leaves)]

    def unpack(self, results: Any, buffers: Sequence[Bytes], types: Sequence[TensorType]) -> Any:
        """The function's results, in the tree that `lower` gave."""
        import jax

        return jax.tree.unflatten(jax.tree.structure(results), from_bytes(buffers, types, self.given))

    def lower(self, options: Mapping[str, Any], constants: list[Bytes] | None = None) -> tuple[str, Any]:
        """The function's StableHLO for these arguments, and the tree of its results."""
        import jax

        from . import _jax

        types = [jax.ShapeDtypeStruct(shape, dtype, weak_type=is_weak) for shape, dtype, is_weak in self.types]
        every = self.static | dict(zip(self.places, jax.tree.unflatten(self.tree, types), strict=True))
        keywords = {place: value for place, value in every.items() if isinstance(place, str)}
        arguments = [every[number] for number in range(len(every) - len(keywords))]
        flags = as_flags({"precision_model": options.get("precision_model")}, _native.PROGRAM_OPTIONS)
        lowered = _jax.lower(self.function.jitted.trace(*arguments, **keywords), _native.precision_model(flags))
        weights = weight_places(self.function.original, options, len(arguments), list(keywords))
        are_weights = [place in weights for place in self.places for _ in jax.tree.leaves(every[place])]
        return _jax.text_of(lowered, are_weights, constants), lowered.out_info


class _Compiled:
    """The program for one kind of call."""

    def __init__(self, call: Call, options: Options, residents: Residents) -> None:
        import jax

        constants: list[Bytes] = []
        text, results = call.lower(options, constants)
        self.executable = Executable(text, call.function.name, without_weights(options), residents, constants)
        infos, self.tree = jax.tree.flatten(results)
        # Only random keys have a dtype that is not NumPy's.
        self.keys = {number: info.dtype for number, info in enumerate(infos) if not isinstance(info.dtype, np.dtype)}

    def run(self, call: Call) -> Any:
        import jax

        if call.is_on_gpu:
            outputs = self.executable.run(call.leaves)
        else:
            outputs = self.executable._run(list(map(bytes_of, call.leaves)), call.given)
        for number, dtype in self.keys.items():
            from . import _jax

            outputs[number] = _jax.wrap_keys(outputs[number], dtype)
        return jax.tree.unflatten(self.tree, outputs)


class Jitted:
    """A function that runs on rp, and is compiled again when `jax.jit` would do so."""

    def __init__(self, function: Function, options: Options) -> None:
        self.function, self.options = function, options
        self._programs: Recent[_Compiled] = Recent(KEPT_PROGRAMS)
        self._residents = Residents()

    def __call__(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        call = Call(self.function, arguments, keywords, _gpu.is_chosen(self.options))
        return self._programs.get(call.key(), lambda: _Compiled(call, self.options, self._residents)).run(call)
