"""Turns JAX functions into programs."""

import inspect
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import bytes_of, to_numpy
from ._options import Options, as_flags
from ._programs import Executable

Numbers = int | Iterable[int] | None
Names = str | Iterable[str] | None


def _listed(given: Any) -> tuple[Any, ...]:
    return (given,) if isinstance(given, int | str) else tuple(given or ())


class Function:
    """A JAX function, and which of its arguments are static."""

    def __init__(self, function: Callable[..., object], numbers: Numbers = None, names: Names = None) -> None:
        import jax

        self.name: str = getattr(function, "__name__", type(function).__name__)
        self.numbers, self.names = _listed(numbers), _listed(names)
        # As in JAX, either list alone also covers the same parameters given the other way.
        if (numbers is None) != (names is None):
            parameters = inspect.signature(function).parameters.values()
            for number, parameter in enumerate(parameters):
                if parameter.kind == parameter.POSITIONAL_OR_KEYWORD:
                    self.numbers += (number,) if numbers is None and parameter.name in self.names else ()
                    self.names += (parameter.name,) if names is None and number in self.numbers else ()
        self.jitted = jax.jit(function, keep_unused=True, static_argnums=self.numbers, static_argnames=self.names)


class Call:
    """A call's arguments as `jax.jit` would take them."""

    def __init__(self, function: Function, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        import jax

        self.function = function
        dynamic: dict[int | str, Any] = dict(enumerate(arguments))
        dynamic.update(keywords.items())
        places = [number + len(arguments) if number < 0 else number for number in function.numbers]
        self.static = {place: dynamic.pop(place) for place in (*places, *function.names) if place in dynamic}
        self.places = sorted(dynamic, key=lambda place: (isinstance(place, str), place))
        self.given, self.tree = jax.tree.flatten([dynamic[place] for place in self.places])
        self.leaves: list[NDArray[Any]] = []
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
                array = np.asarray(leaf, canonical(aval.dtype))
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

    def lower(self, flags: dict[str, str]) -> tuple[str, Any]:
        """The function's StableHLO for these arguments, and the tree of its results."""
        import jax

        from . import _jax

        types = [jax.ShapeDtypeStruct(shape, dtype, weak_type=is_weak) for shape, dtype, is_weak in self.types]
        every = self.static | dict(zip(self.places, jax.tree.unflatten(self.tree, types), strict=True))
        keywords = {place: value for place, value in every.items() if isinstance(place, str)}
        arguments = [every[number] for number in range(len(every) - len(keywords))]
        lowered = _jax.lower(self.function.jitted.trace(*arguments, **keywords), _native.precision_model(flags))
        return lowered.as_text(debug_info=True), lowered.out_info


class _Compiled:
    """The program for one kind of call."""

    def __init__(self, call: Call, options: Options) -> None:
        import jax

        text, results = call.lower(as_flags(options, _native.PROGRAM_OPTIONS))
        self.executable = Executable(text, call.function.name, options)
        infos, self.tree = jax.tree.flatten(results)
        # Only random keys have a dtype that is not NumPy's.
        self.keys = {number: info.dtype for number, info in enumerate(infos) if not isinstance(info.dtype, np.dtype)}

    def run(self, call: Call) -> Any:
        import jax

        outputs = self.executable._run(list(map(bytes_of, call.leaves)), call.given)
        for number, dtype in self.keys.items():
            from . import _jax

            outputs[number] = _jax.wrap_keys(outputs[number], dtype)
        return jax.tree.unflatten(self.tree, outputs)


class Jitted:
    """A function that runs on rp, and is compiled again when `jax.jit` would do so."""

    def __init__(self, function: Function, options: Options) -> None:
        self.function, self.options = function, options
        self._programs: dict[Hashable, _Compiled] = {}

    def prepare(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Callable[[], Any]:
        """The call, ready to run."""
        call = Call(self.function, arguments, keywords)
        key = call.key()
        program = self._programs.get(key) or self._programs.setdefault(key, _Compiled(call, self.options))
        return lambda: program.run(call)
