"""Random models, layouts, masks, labels and results: a study's figures are those of a plain loop."""

import collections
import dataclasses
import os
import random

import pytest
import torch
from torch import nn
from torch.nn import functional

import rp_mlir as rp
from torch_models import error_of

WORDS, WIDTH = 11, 8
Pair = collections.namedtuple("Pair", "hidden logits")


@dataclasses.dataclass
class Output:
    logits: torch.Tensor
    hidden: torch.Tensor


STRUCTURES = [
    (lambda logits, hidden: logits, lambda y: [y]),
    (lambda logits, hidden: {"z": [hidden], "logits": logits, "n": 3}, lambda y: [y["logits"], y["z"][0]]),
    (lambda logits, hidden: Pair(hidden, logits), lambda y: [y.logits, y.hidden]),
    (Output, lambda y: [y.logits, y.hidden]),
    (lambda logits, hidden: (None, logits.argmax(-1), logits), lambda y: [y[2]]),
]
LAYOUTS = [
    lambda x: x,
    lambda x: x.transpose(0, 1).contiguous().transpose(0, 1),
    lambda x: torch.stack([x, x], -1)[..., 1],
]
# The batch's name for it, whether it is set at the padding, and what the study is told.
MASKS = [
    (None, False, {}),
    ("attention_mask", False, {}),
    ("src_key_padding_mask", True, {}),
    ("valid", False, {"mask_name": "valid"}),
    ("skip", True, {"padding_name": "skip"}),
]
# The batch's name for them, their shift, and what the study is told.
LABELS = [
    (None, 1, {}),
    ("labels", 1, {"label_shift": 1}),
    ("labels", 0, {"label_shift": 0}),
    ("targets", 0, {}),
    ("answers", 0, {"label_name": "answers"}),
]


class Model(nn.Module):
    """With `rounded`, it does to each linear layer's operands what the study's recipe should."""

    def __init__(self, draw):
        super().__init__()
        self.embed, self.out = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(draw.randint(1, 2)))
        self.activation = draw.choice([torch.tanh, functional.gelu, lambda x: functional.layer_norm(x, [WIDTH])])
        self.is_time_major, self.layout = draw.random() < 0.5, draw.choice(LAYOUTS)
        self.pack, self.unpack = draw.choice(STRUCTURES)
        for layer in self.layers:
            layer.weight.data = draw.choice(LAYOUTS)(layer.weight.data)

    def forward(self, input_ids, rounded=lambda x: x, **others):
        def linear(layer, x):
            return functional.linear(rounded(x), rounded(layer.weight), layer.bias)

        x = self.embed(input_ids.T if self.is_time_major else input_ids)
        for layer in self.layers:
            x = x + self.activation(linear(layer, x))
        results = linear(self.out, x), x
        return self.pack(*(self.layout(y.transpose(0, 1) if self.is_time_major else y) for y in results))


def draw_batch(draw, mask, labels):
    """The batch, where it is no padding, and each position's class."""
    rows, length = draw.choice([(3, 5), (2, 6)] if mask[0] == "src_key_padding_mask" else [(3, 5), (4, 4)])
    tokens, classes = torch.randint(WORDS, (2, rows, length))
    kept = torch.ones(rows, length, dtype=torch.bool)
    batch = {"input_ids": tokens}
    if mask[0]:
        kept = torch.arange(length) < torch.randint(2, length + 1, (rows, 1))
        kept = kept.flip(1) if draw.random() < 0.5 else kept
        batch[mask[0]] = ~kept if mask[1] else kept.to(draw.choice([torch.bool, torch.int64, torch.float32]))
    if labels[0]:
        batch[labels[0]] = classes.masked_fill_(torch.rand(rows, length) < 0.2, -100)
    classes = (classes if labels[0] else tokens).masked_fill(~kept, -100)
    classes = functional.pad(classes[:, labels[1] :], (0, labels[1]), value=-100)
    return {name: draw.choice(LAYOUTS)(x) for name, x in batch.items()}, kept, classes[kept]


def figures(metric, run, reference, model, batches):
    def outputs(function):
        each = [[y[kept].double() for y in model.unpack(function(**batch))] for batch, kept, _ in batches]
        return list(map(torch.cat, zip(*each, strict=True)))

    got, wanted = outputs(run), outputs(reference)
    p, q = wanted[0].log_softmax(-1), got[0].log_softmax(-1)
    classes = torch.cat([classes for _, _, classes in batches])
    value = {
        "perplexity": functional.nll_loss(q, classes).exp(),
        "kl": (p.exp() * (p - q)).sum(-1).mean(),
        "top1": (p.argmax(-1) == q.argmax(-1)).double().mean(),
        "sqnr": -20 * torch.tensor(error_of(got[0], wanted[0])).log10(),
    }[metric]
    return [value.item(), *sorted(map(error_of, got, wanted))]


@pytest.mark.parametrize("seed", range(int(os.environ.get("RP_RANDOM_STUDIES", 20))))
@torch.no_grad()
def test_a_study_is_a_plain_loop(seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    model, mask = Model(draw).eval(), MASKS[seed % 5]
    metric = draw.choice(["perplexity", "perplexity", "kl", "top1", "sqnr"])
    labels = draw.choice(LABELS) if metric == "perplexity" else LABELS[0]
    format, dtype = draw.choice([("f8E5M2", torch.float8_e5m2), ("f8E4M3FN", torch.float8_e4m3fn)])
    batches, recipe = [draw_batch(draw, mask, labels) for _ in range(2)], {"contractions": format}

    given = [batch for batch, _, _ in batches]
    report = rp.sweep(
        model, batches=draw.choice([list, iter])(given), metric=metric, recipes=[recipe], **mask[2], **labels[2]
    )
    (result,) = report.data["results"]
    got = [result["metric"], *sorted(output["error"] for output in result["outputs"])]

    def by_hand(**batch):
        return model(rounded=lambda x: x.to(dtype).float(), **batch)

    assert got == pytest.approx(figures(metric, rp.jit(model, recipe=recipe), rp.jit(model), model, batches), 1e-5)
    assert got == pytest.approx(figures(metric, by_hand, model, model, batches), 1e-3)
