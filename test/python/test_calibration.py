"""Fixed scales from batches."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rp_mlir as rp
import scales
from tools import assert_same, normal, relative_error

W, V = normal(32, 32), normal(32, 8)
BATCHES = [normal(rows, 32, seed=seed) ** 3 for seed, rows in enumerate([200, 300, 200])]
VALUES = np.concatenate(BATCHES)


def layer(x):
    return x @ W


def model(x):
    return jax.nn.relu(x @ W) @ V


def scale_of(recipe, key="amax"):
    numbers = [re.search(rf"{key}=([^+]*)", format) for format in recipe.values() if isinstance(format, str)]
    return [float(part) for number in numbers if number for part in number[1].split(":")]


def test_each_activation_gets_its_largest_value_and_weights_keep_their_scales(tmp_path):
    recipe = rp.calibrate(model, iter(BATCHES), "w8a8")
    first, second = scale_of(recipe)
    assert first == abs(VALUES).max()
    assert second == pytest.approx((VALUES @ W).max())

    def product(x, w, amax):
        return scales.scaled(x, "int8", amax=amax, top=127.5) @ scales.scaled(w.T, "int8", "row", top=127.5).T

    x = 3 * BATCHES[0][:7]
    got = rp.jit(model, recipe=recipe)(x)
    assert relative_error(got, product(np.maximum(product(x, W, first), 0), V, second)) < 1e-6
    recipe.save(tmp_path / "calibrated.yaml")
    assert_same(rp.jit(model, recipe=tmp_path / "calibrated.yaml")(x), got)
    assert rp.calibrate(model, [x], recipe) == rp.calibrate(model, [x], "w8a8") != recipe


@pytest.mark.parametrize("percentile", [90, 99.9, 100])
def test_percentiles(percentile):
    recipe = rp.calibrate(layer, BATCHES, "fp8", "percentile", percentile=percentile)
    assert scale_of(recipe) == pytest.approx([np.percentile(abs(VALUES), percentile)], rel=2**-8)
    recipe = rp.calibrate(
        layer, BATCHES, {"activations": "uint8+scale=row+zero_point"}, "percentile", percentile=percentile
    )
    assert scale_of(recipe, "range") == pytest.approx(np.percentile(VALUES, [100 - percentile, percentile]), rel=2**-8)


@pytest.mark.parametrize(("name", "options"), [("int4", {}), ("nf4", {}), ("f4E2M1FN", {"ceil_scale": True})])
def test_least_squares_is_near_the_best_of_a_grid(name, options):
    def error(amax):
        return relative_error(scales.scaled(VALUES, name, amax=amax, **options), VALUES)

    recipe = {"activations": scales.spelled(name, scale="tensor", **options)}
    (found,) = scale_of(rp.calibrate(layer, BATCHES, recipe, method="mse"))
    assert error(found) <= 1.01 * min(map(error, abs(VALUES).max() * np.linspace(0.02, 1, 50)))
    assert error(found) < 0.9 * error(abs(VALUES).max())


def test_least_squares_with_a_zero_point():
    x = np.maximum(VALUES, -0.5)
    largest, least = (
        scale_of(rp.calibrate(layer, [x], {"activations": "uint4+scale=tensor+zero_point"}, method), "range")
        for method in ("max", "mse")
    )
    assert largest == [-0.5, x.max()]
    errors = [relative_error(scales.scaled(x, "uint4", zero_point=True, range=each), x) for each in (largest, least)]
    assert errors[1] < 0.9 * errors[0]


def test_batches_of_each_kind_and_sites_in_loops():
    def function(stack, x):
        return jax.lax.scan(lambda x, w: (x @ w, None), x, stack)[0]

    stack, x = np.stack([W, W]), BATCHES[0]
    for batches, select in (
        ([(stack, x)], {}),
        ([{"stack": stack, "x": x}], {}),
        ([x], {"select": lambda x: [stack, x]}),
    ):
        recipe = rp.calibrate(function, batches, "w4a4_nvfp4", weight_argnums=0, **select)
        assert scale_of(recipe) == pytest.approx([abs(x @ W).max()])


def test_what_has_no_range_keeps_its_rule():
    x = BATCHES[0].copy()
    x[0, :2] = np.inf, np.nan
    assert scale_of(rp.calibrate(layer, [x], "fp8")) == [abs(x[np.isfinite(x)]).max()]
    assert rp.calibrate(layer, [jnp.zeros((2, 32), jnp.float32)], "fp8") == rp.Recipe.load("fp8")
    assert rp.calibrate(layer, BATCHES, "fp8_block") == rp.Recipe.load("fp8_block")


@pytest.mark.parametrize(
    ("batches", "options", "message"),
    [
        ([], {}, "at least one batch"),
        (BATCHES, {"method": "kl"}, "unknown method 'kl'"),
        (BATCHES, {"percentile": 0.999}, "a percentile must be above 50"),
    ],
)
def test_mistakes(batches, options, message):
    with pytest.raises(rp.Error, match=message):
        rp.calibrate(layer, batches, "fp8", **options)
