"""Hands a study the logits with which models generate, in place of the models themselves."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from . import _frontends
from ._arrays import from_bytes
from ._core.compiled import ResidentPrograms
from ._core.lowered import Lowered, Lowerer
from ._core.options import RunOptions
from ._models import Model, behind_jit
from ._native import Error


class Departure(NamedTuple):
    """Study/StudyResults.h describes these fields, and those of a `Generation`."""

    position: int
    shared: str
    of_reference: str
    own: str


class Generation(NamedTuple):
    prompt: str
    text: str
    tokens: int
    departures: list[Departure | None]


def prompts_of(batches: Iterable[Any] | None, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Iterable[Any]:
    if (batches is not None) + len(arguments) + bool(keywords) != 1:
        raise Error("with max_new_tokens, give either batches of prompts or one such batch")
    if isinstance(batches, Mapping | str):
        raise TypeError(f"batches must be an iterable, not a {type(batches).__name__}; put the prompt in a list")
    return (arguments or [keywords]) if batches is None else batches


def generating_models(
    reference: Model,
    candidates: Mapping[str, object],
    recipes: Sequence[tuple[str | None, str]],
    shared: Mapping[str, Any],
) -> list[tuple[str, Model]]:
    """Returns the reference, the candidates, and the reference under each recipe, each with all its options."""
    if recipes and reference.options.keys() - RunOptions.__optional_keys__:
        raise Error("with max_new_tokens, recipes need a reference that rp.jit does not round")
    models = [("the reference", reference), *((str(name), behind_jit(x, None)) for name, x in candidates.items())]
    models += [
        (name or text, reference._replace(options={**reference.options, "recipe": text})) for name, text in recipes
    ]
    return [(name, model._replace(options={**shared, **model.options})) for name, model in models]


def _shared_length(*sequences: Sequence[object]) -> int:
    return len(list(itertools.takewhile(lambda column: len(set(column)) == 1, zip(*sequences, strict=False))))


def _program_giving(logits: Any, name: str, number: int) -> Lowered:
    """The number tells the study that two models differ, even if their first logits do not."""
    type = "tensor<{}x{}xf32>".format(*logits.shape)
    signature = f'(%logits: {type}) -> ({type} {{rp.name = "result.logits"}})'
    function = f"func.func @main{signature} {{ return %logits : {type} }}"
    text = f'module @model{number} attributes {{rp.labels = "aligned"}} {{ {function} }}'
    return Lowered(name, text, [logits], (), lambda: [0], lambda data, types: from_bytes(data, types, [logits])[0])


class Generations:
    """Each prompt is one batch of the study. `models` has the reference first."""

    def __init__(self, models: Sequence[tuple[str, Model]], new_tokens: int, tokenizer: Any) -> None:
        if type(new_tokens) is not int or new_tokens < 1:
            raise Error(f"max_new_tokens must be a positive integer, but is {new_tokens!r:.200}")
        if tokenizer is not None and not (callable(tokenizer) and hasattr(tokenizer, "decode")):
            raise Error(f"tokenizer must be a tokenizer, such as AutoTokenizer gives, but is {tokenizer!r:.200}")
        for name, model in models:
            if not _frontends.can_generate(model.function):
                raise Error(f"max_new_tokens needs transformers models that generate text, but {name} is not one")
        self._name, self._new_tokens, self._tokenizer = type(models[0][1].function).__name__, new_tokens, tokenizer
        self._writers = [_frontends.greedy_writer(x.function, x.options, ResidentPrograms()) for _, x in models]
        self.names = [name for name, _ in models]
        self._found: list[Generation] = []

    def first(self, count: int) -> list[Generation]:
        return self._found[:count]

    def _text_of(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(tokens)) if self._tokenizer else "".join(f"{token} " for token in tokens)

    def _prompts_in(self, batch: Any) -> Iterator[list[int]]:
        if isinstance(batch, str):
            if not self._tokenizer:
                raise Error("a prompt that is text needs the keyword tokenizer")
            batch = self._tokenizer(batch, return_tensors="pt")
        named = batch if isinstance(batch, Mapping) else {"input_ids": batch}
        tokens, mask = named.get("input_ids"), named.get("attention_mask")
        if others := named.keys() - {"attention_mask", "input_ids", "token_type_ids"}:
            raise Error(f"a batch of prompts has only input_ids and attention_mask, but this has {min(others)}")
        if not _frontends.are_tokens(tokens):
            raise Error(f"a prompt must be text, or a tensor of tokens, but is {batch!r:.200}")
        if mask is not None and getattr(mask, "shape", None) != tokens.shape:
            raise Error("a batch's attention_mask must be a tensor with the shape of its input_ids")
        for number, row in enumerate(tokens[None] if tokens.ndim == 1 else tokens):
            prompt = (row if mask is None else row[mask.reshape(-1, len(row))[number] != 0]).tolist()
            if not prompt:
                raise Error(f"prompt {len(self._found)} has no tokens")
            yield prompt

    def batches(self, prompts: Iterable[Any]) -> Iterator[dict[str, Any]]:
        """Yields the reference's continuation of each prompt, as `labels`, with the logits that chose it."""
        for prompt in (prompt for batch in prompts for prompt in self._prompts_in(batch)):
            tokens, logits = self._writers[0](prompt, self._new_tokens)
            departures: list[Departure | None] = [None] * (len(self._writers) - 1)
            self._found.append(
                Generation(self._text_of(prompt), self._text_of(tokens.tolist()), len(tokens), departures)
            )
            yield {"prompt": prompt, "labels": tokens, "logits": logits}

    def lowerer(self, number: int) -> Lowerer:
        """Returns what gives a batch's program for the model of this number. It takes the batch as keywords."""

        def lower(_: object, batch: Mapping[str, Any]) -> Lowered:
            logits = self._follow(number, batch["prompt"], batch["tokens"]) if number else batch["logits"]
            return _program_giving(logits, self._name, number)

        return lower

    @staticmethod
    def select(batch: Mapping[str, Any]) -> dict[str, Any]:
        return {"prompt": batch["prompt"], "tokens": batch["labels"].tolist(), "logits": batch["logits"]}

    def _follow(self, number: int, prompt: list[int], tokens: list[int]) -> Any:
        """Returns a candidate's logits when it is fed the reference's tokens, and notes its own text."""
        write: Callable[..., Any] = self._writers[number]
        own, logits = write(prompt, self._new_tokens)
        if (own := own.tolist()) == tokens:
            return logits
        position = _shared_length(own, tokens)
        texts = [self._text_of(each) for each in (tokens[:position], tokens, own)]
        shared = texts[0][: _shared_length(*texts)]
        self._found[-1].departures[number - 1] = Departure(position, shared, *(x[len(shared) :] for x in texts[1:]))
        return write(prompt, len(tokens), tokens)[1]
