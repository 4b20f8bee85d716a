"""What a report shows: the sections that the study asked for, and a search's choices by block and kind of layer."""

import re

import jax
import jax.numpy as jnp
import pytest

import rp_mlir as rp
from tools import normal, relative_error

W, X = normal(16, 16) / 4, normal(8, 16)


def chain(names):
    def model(w, x):
        for name in names:
            with jax.named_scope(name):
                x = jnp.tanh(x @ w)
        return x

    return model


def search(names):
    return rp.sweep(chain(names), W, X, choices=["w8a8", "w4a16"], search=0.1, weight_argnums=0)


def layout(names):
    """The lines of the text's grids, with `#` for each cell."""
    report = search(names)
    text = report.text.split("count as one.")[1].split("\n", 1)[1].split("\nThe least ")[0].split("\nIn ")[0]
    assert max(map(len, text.splitlines())) <= 120
    text, cells = re.subn(r"(w4a16|w8a8|none) +\d\.\de-\d\d", "#", text)
    assert cells == len(names) == report.html.count(" elements at ")
    return [" ".join(line.split()) for line in text.splitlines() if line]


def test_two_stacks_with_numbered_parts():
    encoder = [f"encoder.block.{i}.layer.{kind}" for i in (0, 1) for kind in ("0.attn.q", "0.attn.o", "1.dense.wi")]
    decoder = [f"decoder.block.{i}.layer.{kind}" for i in (2, 10) for kind in ("0.attn.q", "1.cross.q")]
    assert layout(["embed.project", *encoder, *decoder, "classifier"]) == [
        *("encoder.block.*", "layer.0.attn layer.1.dense", "block q o wi", "0 # # #", "1 # # #"),
        *("decoder.block.*", "layer.0.attn layer.1.cross", "block q q", "2 # #", "10 # #"),
        *("Outside the blocks", "layer choice sensitivity", "embed.project #", "classifier #"),
    ]


def test_experts_have_a_grid_of_their_own():
    experts = [f"experts.{i}.{kind}" for i in (0, 1) for kind in ("up", "down")]
    assert layout(["layers.0.attn", "layers.0.dense", "layers.1.attn", *(f"layers.1.{x}" for x in experts)]) == [
        *("layers.*", "block attn dense", "0 # #", "1 # -"),
        *("layers.*.experts.*", "block up down", "1, 0 # #", "1, 1 # #"),
    ]


def test_the_numbers_of_flax():
    names = [f"Block_{i}.Dense_{j}" for i in (0, 1) for j in (0, 1)]
    assert layout(names) == ["Block_*", "block Dense_0 Dense_1", "0 # #", "1 # #"]


def test_a_model_without_blocks_is_a_list():
    names = ["fc1", "fc2", "net.0", "net.2", "only.0.up"]
    assert layout(names) == ["layer choice sensitivity", *(f"{name} #" for name in names)]


def test_a_wide_grid_is_continued_below():
    lines = layout([f"h.{i}.mlp.{j}" for i in (0, 1) for j in range(12)])
    assert lines[0] == "h.*" and lines[5] == "h.*, continued" and lines[1] == lines[6] == "mlp"
    assert lines[2].split()[1:] + lines[7].split()[1:] == list(map(str, range(12)))


def test_a_sensitivity_is_the_error_of_the_cheapest_choice_in_that_layer():
    names = ["h.0.up", "h.1.up"]
    found = search(names).data["search"]
    assert (found["sensitivity_measure"], found["sensitivity_estimated"]) == ("relative error", False)
    for layer in found["layers"]:
        recipe = {f"weights & in:{layer['layer']}": "int4+scale=128+top=7.5"}
        rounded = rp.jit(chain(names), recipe=recipe, weight_argnums=0)(W, X)
        assert layer["sensitivity"] == pytest.approx(relative_error(rounded, chain(names)(W, X)), rel=1e-4)
        assert layer["cheapest_choice"] == "w4a16"


def attention(w, x):
    return jax.nn.softmax(jnp.where(jnp.tri(8, dtype=bool), x @ w @ x.T, -1e9))


@pytest.mark.parametrize(
    ("options", "recorded", "shown"),
    [
        ({"recipes": ["fp8"]}, None, None),
        ({"accumulators": ["f16"]}, None, None),
        ({"choices": ["fp8"], "search": 0.1}, None, None),
        ({"recipes": ["fp8"], "profile": "f16"}, "f16", "f16"),
        ({"recipes": ["fp8"], "sensitivity": "bf16"}, "bf16", "bf16"),
        ({"formats": ["bf16"]}, "f16", None),
        ({"formats": ["bf16", "f16"]}, "f16", "f16"),
        ({"exponent": [5], "mantissa": [3]}, "f16", "f16"),
    ],
)
def test_ranges_appear_only_where_they_were_asked_for(options, recorded, shown):
    report = rp.sweep(attention, W, X, weight_argnums=0, **options)
    data = report.data
    assert data["profile_format"] == recorded and (data["sites"][0]["largest"] is None) == (recorded is None)
    assert any(key.startswith("ranges") for key in data["state"]["totals"]) == bool(recorded)
    for page in (report.text, report.html):
        assert re.findall(r"values that (\S+) loses", page) == [shown] * bool(shown)
        assert ("underflow" in page, "contains masks" in page) == (bool(shown), bool(recorded))
    assert ("Magnitudes" in report.html) == ("Layers and their sites" in report.html) == bool(recorded)


def test_a_recipe_that_reaches_a_mask_says_so():
    assert "contains masks" in rp.sweep(attention, W, X, recipes=[{"all": "bf16"}]).text


@pytest.mark.parametrize("metric", ["kl", "sqnr", lambda outputs, _: outputs.mean()])
def test_a_metric_that_is_not_finite_is_called_so(metric):
    # The products overflow in f16, and infinities of both signs add up to NaN.
    report = rp.sweep(lambda x: (x * 1e6) @ W, batches=[X, X], metric=metric, formats=["f16", "bf16"])
    assert re.search(r"\n  f16 +16 +([\d.e-]+ +)?not finite", report.text)
    assert not re.search(r"\bnan\b", report.text + report.html)
    report = rp.sweep(lambda x: (x * 1e6) @ W, batches=[X, X], metric=metric, recipes={"half": {"all": "f16"}})
    assert f"The recipe half has no finite {report.data['metric']}" in report.text


def test_a_note_says_when_bits_per_weight_counts_unrounded_weights():
    def sweep(*selections):
        recipes = {at: {f"weights & {at}": "int8+scale=row"} for at in selections}
        return rp.sweep(chain(["body", "head"]), W, X, recipes=recipes, weight_argnums=0)

    note, alone, both = "count at full width", sweep("in:body"), sweep("in:body", "in:head")
    assert alone.data["results"][0]["bits_per_weight"] == 8 and note not in alone.text + alone.html
    assert both.data["results"][0]["bits_per_weight"] == (8 + 32) / 2 and note in both.text and note in both.html
