"""`rp.Recipe`, `rp.list_sites` and `rp.calibrate`."""

import contextlib
import os
from collections.abc import Callable, Iterable
from typing import Any, Literal, Unpack

from . import _models, _native
from ._batches import BatchSource
from ._core.options import Numbers, Options, RecipeLike, StudyOptions, as_flags, recipe_source


class Recipe(dict[str, Any]):
    """An ordered set of rules that say where to round, and to what. Pass it as `recipe=`.

    Each key is a selection of sites. Its value is a format, None for no rounding, or a dict with any of the keys
    `round`, `accumulate`, `attention` and `optional`.
    """

    @classmethod
    def load(cls, recipe: RecipeLike) -> "Recipe":
        """Reads a recipe from a built-in name, a file, or anything else that `recipe=` takes."""
        return cls._of(_native.read_recipe(recipe_source(recipe)))

    @classmethod
    def _of(cls, rules: Iterable[tuple[str, dict[str, str]]]) -> "Recipe":
        recipe = cls()
        for at, fields in rules:
            # Two rules may select the same sites. A trailing space makes the keys differ, and means nothing.
            while at in recipe:
                at += " "
            rule = {key: {"none": None, "true": True}.get(value, value) for key, value in fields.items()}
            recipe[at] = rule["round"] if rule.keys() == {"round"} else rule
        return recipe

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the recipe to a file that `--recipe` and `recipe=` take."""
        _native.write_recipe(recipe_source(self), os.path.expanduser(path))


def list_sites(model: object, *arguments: Any, static_argnums: Numbers = None, **options: Unpack[Options]) -> str:
    """Returns a table of the model's sites, with the format that `jit` would give each under these options.

    Args:
        model: Anything that `jit` takes.
        *arguments: The model's arguments.
        static_argnums: For a JAX function, as in `jax.jit`.
        **options: The options of `jit`. A keyword that the model names, or that holds tensors, goes to the model.
    """
    keywords, given = _models.split_keywords(model, options, _native.PROGRAM_OPTIONS)
    lower = _models.ModelLowerer(model, static_argnums, given, is_measured=False)
    flags = as_flags(lower.options, _native.PROGRAM_OPTIONS)
    name, text, *_ = lower(arguments, keywords)
    return _native.Program(text, name, flags).list_sites()


def calibrate(  # type: ignore[misc]
    model: object,
    batches: Iterable[Any],
    recipe: RecipeLike,
    method: Literal["max", "percentile", "mse"] | None = None,
    *,
    percentile: float | None = None,
    select: Callable[[Any], Any] | None = None,
    static_argnums: Numbers = None,
    **options: Unpack[StudyOptions],
) -> Recipe:
    """Measures the model on some batches, and returns the recipe with fixed scales in place of dynamic ones.

    Each site that has a scale per tensor or per row, and is not a weight, gets a fixed scale.

    Args:
        model: Anything that `jit` takes.
        batches: An iterable. Each batch is one argument, a tuple or list of arguments, or a dict of keywords.
        recipe: The recipe to calibrate, in any form that `recipe=` takes.
        method: How to choose each scale. The default is "percentile" if `percentile` is given, and otherwise "max".
        percentile: The percentile of the magnitudes that the scale must cover.
        select: A function that turns each item of `batches` into a batch.
        static_argnums: For a JAX function, as in `jax.jit`.
        **options: The options that `sweep` shares with `jit`, and `mask_name` and `padding_name`.
    """
    lower = _models.ModelLowerer(model, static_argnums, options)
    flags = as_flags(lower.options, {**_native.PROGRAM_OPTIONS, **_native.DATA_OPTIONS})
    with contextlib.closing(BatchSource(lower, (), {}, batches, select, names=flags.values())) as source:
        return Recipe._of(_native.calibrate(flags, source, recipe_source(recipe), method, percentile))
