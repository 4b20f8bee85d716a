#!/usr/bin/env python3
"""Trains the digits classifier, and writes its program, weights and test images beside this file.

Needs jax and scikit-learn. README.md credits the data.
"""

from itertools import pairwise
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

HERE = Path(__file__).parent
WIDTHS = (64, 96, 48, 10)
STEPS, RATE, DECAY = 3000, 0.1, 1e-3


def classify(images: jax.Array, *weights: jax.Array) -> jax.Array:
    """Each image's score for each digit. Pixels run from 0 to 16."""
    w1, b1, w2, b2, w3, b3 = weights
    pixels = images / 16
    first = jax.nn.relu(pixels @ w1 + b1)
    second = jax.nn.relu(first @ w2 + b2)
    return second @ w3 + b3


def loss(weights: list[jax.Array], images: jax.Array, labels: jax.Array) -> jax.Array:
    log_p = jax.nn.log_softmax(classify(images, *weights))
    return -jnp.take_along_axis(log_p, labels[:, None], 1).mean()


@jax.jit
def step(weights: list[jax.Array], images: jax.Array, labels: jax.Array) -> list[jax.Array]:
    gradients = jax.grad(loss)(weights, images, labels)
    return [w - RATE * (g + DECAY * w) for w, g in zip(weights, gradients, strict=True)]


def main() -> None:
    images, labels = load_digits(return_X_y=True)
    train_images, test_images, train_labels, test_labels = train_test_split(
        images.astype(np.float32), labels.astype(np.int32), test_size=360, random_state=0
    )
    random = np.random.default_rng(0)
    weights = []
    for inputs, outputs in pairwise(WIDTHS):
        weights += [jnp.asarray(random.normal(0, (2 / inputs) ** 0.5, (inputs, outputs))), jnp.zeros(outputs)]
    for _ in range(STEPS):
        weights = step(weights, train_images, train_labels)

    # Source locations name this file without its folder.
    jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")
    (HERE / "classifier.mlir").write_text(jax.jit(classify).lower(test_images, *weights).as_text(debug_info=True))
    names = ("images", "labels", "w1", "b1", "w2", "b2", "w3", "b3")
    for name, array in zip(names, (test_images, test_labels, *weights), strict=True):
        np.save(HERE / f"{name}.npy", array)


if __name__ == "__main__":
    main()
