#!/usr/bin/env python3
"""Sums data-parallel gradients across ranks in f32, bf16 and stochastic bf16, and prints each sum's error.

Each rank holds the gradient of a linear classifier on its own share of the digits.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, PartitionSpec
from numpy.typing import NDArray

DIGITS = Path(__file__).with_name("digits")
SEEDS = 8


def gradient(weights: jax.Array, images: jax.Array, labels: jax.Array) -> jax.Array:
    def loss(weights: jax.Array) -> jax.Array:
        return -jnp.take_along_axis(jax.nn.log_softmax(images @ weights), labels[:, None], 1).sum()

    result: jax.Array = jax.grad(loss)(weights)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rp-run", default="build/bin/rp-run")
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("mpirun", nargs="*", help="mpirun's own options, after --")
    options = parser.parse_args()

    images, labels = np.load(DIGITS / "images.npy"), np.load(DIGITS / "labels.npy")
    count = len(images) // options.ranks * options.ranks
    weights = np.random.default_rng(0).standard_normal((images.shape[1], 10), np.float32) / 100
    arguments = weights, images[:count], labels[:count]
    shares = [np.split(array, options.ranks) for array in arguments[1:]]
    parts = np.array([gradient(jnp.asarray(weights), *share) for share in zip(*shares, strict=True)])
    exact = parts.sum(0, np.float64)

    # Only the sum across ranks is narrowed, so it is the whole program.
    summed = jax.shard_map(
        lambda part: jax.lax.psum(part, "ranks")[0],
        mesh=AbstractMesh((options.ranks,), ("ranks",)),
        in_specs=PartitionSpec("ranks"),
        out_specs=PartitionSpec(),
    )
    program = jax.jit(summed).trace(parts).lower(lowering_platforms=("cpu",)).as_text()

    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/parts.npy", parts)

        def total(format: str | None, seed: int = 0) -> NDArray[np.float64]:
            command = ["mpirun", "--oversubscribe", *options.mpirun, "-n", str(options.ranks), options.rp_run, "-"]
            command += [f"--input={folder}/parts.npy", f"--output={folder}/sum.npy", f"--seed={seed}"]
            subprocess.run(command + [f"--accumulate={format}"] * bool(format), input=program, text=True, check=True)
            return np.asarray(np.load(f"{folder}/sum.npy"), np.float64)

        print(f"| Summed in | Relative error | Of the mean over {SEEDS} seeds |\n|---|---|---|")
        for format in (None, "bf16", "bf16+stochastic"):
            sums = [total(format, seed) for seed in range(SEEDS if format and "stochastic" in format else 1)]
            one, mean = (np.linalg.norm(got - exact) / np.linalg.norm(exact) for got in (sums[0], np.mean(sums, 0)))
            print(f"| `{format or 'f32'}` | {one:.1e} | {mean:.1e} |", flush=True)


if __name__ == "__main__":
    main()
