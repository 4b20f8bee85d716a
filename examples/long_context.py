#!/usr/bin/env python3
"""Shows how an fp8 attention kernel's error grows with the context when its sums are never promoted to f32."""

import argparse
from pathlib import Path

import torch
from matplotlib.figure import Figure

import rp_mlir as rp

WIDTH, HEADS, QUERIES = 256, 2, 16
FP8 = {"weights, activations": "bf16", "attention": "f8E4M3FN+scale=tensor"}
ACCUMULATORS = "h100+fast", "h100"


class Attention(torch.nn.Module):  # type: ignore[misc]
    """The last few tokens attend to the whole context."""

    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.output = (torch.nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = self.query(x[:, -QUERIES:]), self.key(x), self.value(x)
        heads = (part.unflatten(2, (HEADS, -1)).transpose(1, 2) for part in parts)
        return self.output(torch.nn.functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))


def make_layer() -> Attention:
    torch.manual_seed(0)
    layer = Attention()
    layer.requires_grad_(False)
    return layer


def make_context(length: int) -> torch.Tensor:
    """As in a trained model, the tokens have a part in common, so a sum over them grows with their number."""
    random = torch.Generator().manual_seed(0)
    return torch.randn(WIDTH, generator=random) + torch.randn(1, length, WIDTH, generator=random)


def measure(layer: Attention, lengths: list[int]) -> dict[str, list[float]]:
    """The error of each accumulator at each length, against the unrounded layer."""
    errors: dict[str, list[float]] = {}
    for name in ACCUMULATORS:
        deployed = rp.jit(layer, recipe=FP8, attention="flash3", accumulate=name)
        pairs = ((deployed(x), layer(x)) for x in map(make_context, lengths))
        errors[name] = [float((got - wanted).norm() / wanted.norm()) for got, wanted in pairs]
    return errors


def explain(layer: Attention, length: int) -> rp.Report:
    trainer = rp.jit(layer, recipe={"contractions": "bf16"}, attention="flash2", accumulate="a100")
    server = rp.jit(layer, recipe=FP8, attention="flash3", accumulate="h100+fast")
    return rp.explain(server, make_context(length), reference=trainer)


def plot(lengths: list[int], errors: dict[str, list[float]], path: Path) -> None:
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.add_subplot(xlabel="Tokens in the context", ylabel="Relative error of the output")
    for name, each in errors.items():
        axes.loglog(lengths, each, "o-", label=name)
    axes.legend(title="accumulate")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lengths", type=int, nargs="+", default=[512, 2048, 8192, 32768, 131072])
    parser.add_argument("--plot", type=Path, default=Path("long-context.png"), help="the image to write")
    options = parser.parse_args()
    layer = make_layer()
    errors = measure(layer, options.lengths)
    print(f"{'tokens':>8}", *(f"{name:>10}" for name in errors))
    for length, *row in zip(options.lengths, *errors.values(), strict=True):
        print(f"{length:8}", *(f"{error:10.1e}" for error in row))
    plot(options.lengths, errors, options.plot)
    print(f"\n{explain(layer, max(options.lengths))}")


if __name__ == "__main__":
    main()
