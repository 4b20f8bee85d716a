"""Turns windows of tokens into the calls of each kind of model."""

from typing import Any

import torch
import transformers

from .._native import Error
from .checkpoint import Checkpoint
from .tasks import MASKED, SEQ2SEQ


def batches_of(checkpoint: Checkpoint, groups: list[list[list[int]]]) -> list[dict[str, Any]]:
    """Returns a batch for each group of windows. A masked model's batches also have `labels`, to score it by."""
    if checkpoint.task is MASKED:
        mask = transformers.DataCollatorForLanguageModeling(checkpoint.tokenizer, seed=0)
        return [mask(windows) for windows in groups]
    return [{"input_ids": torch.tensor(windows)} for windows in groups]


def keywords_of(checkpoint: Checkpoint, batch: dict[str, Any]) -> dict[str, Any]:
    """Returns the model's arguments for a batch. An encoder-decoder makes its decoder's input from `labels`."""
    tokens = batch["input_ids"]
    return {"input_ids": tokens, "labels": tokens.clone()} if checkpoint.task is SEQ2SEQ else {"input_ids": tokens}


def check_causal(checkpoint: Checkpoint, model: Any, window: list[int]) -> None:
    """Refuses a model that sees later tokens. transformers loads BERT and XLNet as causal models, though they do."""
    first, second = window[:2]
    with torch.no_grad():
        logits = model(torch.tensor([[first, second], [first, second - 1 if second else 1]])).logits
    one, other = logits[:, 0].float()
    if (one - other).norm() > torch.finfo(model.dtype).eps ** 0.5 * one.norm():
        raise Error(
            f"{checkpoint.name} is not a causal language model: as {type(model).__name__}, it sees the token that it "
            f"should predict. If it is a masked model, pass --task {MASKED.name}"
        )
