"""Recipes as dicts, what they do to a model, and their calibration."""

import contextlib
import os
from collections.abc import Callable, Iterable
from typing import Any, Literal, Unpack

from . import _models, _native
from ._batches import Source
from ._options import Numbers, Options, RecipeLike, StudyOptions, as_flags, recipe_source


class Recipe(dict[str, Any]):
    """For each rule's sites, in order: a format, None, or a dict with `round`, `accumulate` and `optional`."""

    @classmethod
    def load(cls, recipe: RecipeLike) -> "Recipe":
        """From a built-in name, a file or anything else that `recipe=` takes."""
        return cls._of(_native.read_recipe(recipe_source(recipe)))

    @classmethod
    def _of(cls, rules: Iterable[tuple[str, dict[str, str]]]) -> "Recipe":
        recipe = cls()
        for at, fields in rules:
            # Two rules may have the same sites, and a space changes nothing.
            while at in recipe:
                at += " "
            rule = {key: {"none": None, "true": True}.get(value, value) for key, value in fields.items()}
            recipe[at] = rule["round"] if rule.keys() == {"round"} else rule
        return recipe

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the file that `--recipe` takes."""
        _native.write_recipe(recipe_source(self), os.path.expanduser(path))


def list_sites(model: object, *arguments: Any, static_argnums: Numbers = None, **options: Unpack[Options]) -> str:
    """The table of what each site would get from `jit` with these options. Other keywords are the model's."""
    keywords, given = _models.split_keywords(model, options, _native.PROGRAM_OPTIONS)
    lower = _models.Lowerer(model, static_argnums, given, is_measured=False)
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
    """The recipe, with a fixed scale for each site that has a scale per tensor or row and is not a weight.

    A batch is an argument, a tuple of them or a dict of keywords, or else `select` makes one of it. The method is
    "max", or "percentile" if one is given.
    """
    lower = _models.Lowerer(model, static_argnums, options)
    flags = as_flags(lower.options, {**_native.PROGRAM_OPTIONS, **_native.DATA_OPTIONS})
    with contextlib.closing(Source(lower, (), {}, batches, select, names=flags.values())) as source:
        return Recipe._of(_native.calibrate(flags, source, recipe_source(recipe), method, percentile))
