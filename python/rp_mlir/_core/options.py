"""The types of the keyword options. The compiler's table of options has their defaults, and parses their values."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict, cast

Numbers = int | Iterable[int] | None
Names = str | Iterable[str] | None
# A built-in name, a path, a format for each selection of sites, or a list of rules.
RecipeLike = str | os.PathLike[str] | Mapping[str, Any] | Sequence[Mapping[str, Any]]


class RunOptions(TypedDict, total=False):
    """The options that say how to read and run a model, and not where to round it."""

    cache: str | os.PathLike[str] | None
    cpu: str | None
    device: str
    entry: str
    optimize: bool
    precision_model: str
    seed: int
    threads: int | None
    verify_each: bool
    weight_argnames: Names
    weight_argnums: Numbers


class SharedOptions(RunOptions, total=False):
    """The options that rp-run and rp-sweep both have as flags."""

    accumulate: str | None
    attention: str | None
    recipe: RecipeLike | None
    round_at: str


class Options(SharedOptions, total=False):
    """The options of `jit`, `compile` and `list_sites`. Each means what rp-run's flag of that name does."""

    frozen: bool
    round: str | None


class Masks(TypedDict, total=False):
    """Names the array that marks a batch's padding: `mask_name` if it is 0 there, `padding_name` if it is true."""

    mask_name: str
    padding_name: str


class StudyOptions(SharedOptions, Masks, total=False):
    pass


class CompareOptions(RunOptions, Masks, total=False):
    pass


class ExplainOptions(Options, Masks, total=False):
    metric: Literal["kl"] | None
    label_name: str | None
    label_shift: Literal[0, 1] | None


def recipe_source(recipe: RecipeLike) -> str:
    """Returns the value for `--recipe`. Each rule gets its own line, so an error's line is the rule's number."""
    if isinstance(recipe, str | os.PathLike):
        return recipe if isinstance(recipe, str) else os.path.abspath(os.path.expanduser(recipe))

    def text(value: object) -> str:
        return json.dumps(value, ensure_ascii=False, default=lambda x: dict(x) if isinstance(x, Mapping) else str(x))

    if isinstance(recipe, Mapping):
        return "{" + ",\n".join(f"{text(str(key))}: {text(value)}" for key, value in recipe.items()) + "}"
    return "[" + ",\n".join(map(text, recipe)) + "]"


def without_weights(options: Mapping[str, Any]) -> Options:
    """Drops the options that number or name the model's arguments. A front end marks the weights in the program."""
    return cast(Options, {key: value for key, value in options.items() if not key.startswith("weight_arg")})


def _text(value: object) -> str:
    is_list = isinstance(value, Iterable) and not isinstance(value, str) and getattr(value, "ndim", 1) > 0
    return ",".join(map(str, cast(Iterable[object], value))) if is_list else str(value)


def as_flags(options: Mapping[str, Any], table: Mapping[str, str]) -> dict[str, str]:
    """Returns each option's value as text, under its flag's name in `table`. It leaves out options that are None."""
    names = {name.replace("-", "_"): name for name in table}
    if unknown := options.keys() - names.keys():
        raise TypeError(f"unknown option {min(unknown)!r}; the options are {', '.join(names)}")
    given = {keyword: value for keyword, value in options.items() if value is not None}
    if (cache := given.pop("cache", False)) is not False:
        if not isinstance(cache, str | os.PathLike):
            raise TypeError(f"cache must be the path of a folder, not {cache!r}")
        given["cache"] = os.path.expanduser(cache)
    return {names[key]: recipe_source(value) if key == "recipe" else _text(value) for key, value in given.items()}
