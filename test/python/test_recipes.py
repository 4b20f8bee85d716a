"""Recipes: their files, the built-in ones, and each way to apply one."""

import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rp_mlir as rp
import scales
from tools import ROOT, assert_same, normal, relative_error, run, save_inputs, tool

X, PARAMS = normal(6, 256), {"a": normal(256, 256) / 16, "b": normal(256, 10)}
RULES = {"weights": "int4+scale=128", "activations": "f8E4M3FN+scale=row", "in:lm_head": None}
CLEAN = """version: 1
rules:
  - {at: weights, round: int4+scale=128}
  - {at: activations, round: f8E4M3FN+scale=row}
  - {at: "in:lm_head", round: none}
"""


def model(params, x):
    x = jax.named_call(jnp.matmul, name="hidden")(x, params["a"])
    return jax.named_call(jnp.matmul, name="lm_head")(x, params["b"])


def on_rp(recipe, **options):
    return rp.jit(model, recipe=recipe, weight_argnums=0, **options)(PARAMS, X)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "recipe.yaml").write_text(CLEAN)
    return tmp_path / "recipe.yaml"


def test_the_last_rule_wins():
    wanted = scales.scaled(X, "f8E4M3FN", "row") @ scales.scaled(PARAMS["a"].T, "int4", 128).T @ PARAMS["b"]
    assert relative_error(on_rp(RULES), wanted) < 1e-6
    assert_same(on_rp({"in:lm_head & contractions": "int2", "contractions": None}), on_rp(None))


def test_every_tool_gives_the_same_bits(file, tmp_path):
    text, inputs, wanted = jax.jit(model).lower(PARAMS, X).as_text(debug_info=True), [*PARAMS.values(), X], on_rp(RULES)
    assert_same(on_rp(file), wanted)
    assert_same(rp.compile(text, recipe=str(file), weight_argnums=(0, 1))(*inputs), wanted)
    for flag in ("--weight-argnums=0:1", "--weight-argnames=params", "--weight-argnames=*.a,params['b']"):
        assert_same(run(text, inputs, [f"--recipe={file}", flag])[0], wanted)
    exported = rp.export(model, PARAMS, X, path=tmp_path, weight_argnums=0)
    assert_same(run(exported.program.read_text(), inputs, [f"--recipe={file}"])[0], wanted)

    imported = tool("rp-translate", "-", "--import-stablehlo", "--mlir-print-debuginfo", text=text).stdout
    for flags in ([f"--rp-round=recipe={file} weight-argnums=0,1"], [f"--recipe={file}", "--weight-argnames=params"]):
        assert_same(run(tool("rp-opt", *flags, "--rp-fuse", text=imported).stdout, inputs)[0], wanted)
    replaced = tool("rp-opt", "--recipe=fp8", "--pass-pipeline=builtin.module(cse)", text=imported, check=False)
    assert "put rp-round{recipe=...} in it" in replaced.stderr

    objects = [tmp_path / name for name in ("with.o", "without.o")]
    tool("rp-compile", exported.program, f"--recipe={file}", "--name=f", "-o", objects[0])
    tool("rp-compile", exported.program, "--name=f", "-o", objects[1])
    assert objects[0].stat().st_size > objects[1].stat().st_size

    flags = [*save_inputs(tmp_path, inputs), "--recipe=w8a8", f"--recipe={file}", "--json=-"]
    results = json.loads(tool("rp-sweep", exported.program, *flags).stdout)["results"]
    assert [(each["format"], each["bits"]) for each in results] == [
        ("w8a8", 8),
        (str(file), pytest.approx((4.25 * 256 + 8 * 6) / 262)),
    ]
    assert results[1]["error"] == pytest.approx(relative_error(wanted, on_rp(None)), rel=1e-4)
    report = rp.sweep(model, PARAMS, X, recipe=RULES, weight_argnums=0, formats=["bf16"])
    assert report.data["results"][1]["error"] == results[1]["error"]
    assert "The recipe &lt;recipe&gt; has an error of" in report.html and "which is beyond" in report.html


@pytest.mark.parametrize("name", ["rp-run", "rp-compile", "rp-sweep"])
def test_list_sites(name, file, tmp_path):
    program = rp.export(model, PARAMS, X, path=tmp_path, weight_argnums=0).program
    table = tool(name, program, f"--recipe={file}", "--accumulate=f16", "--list-sites").stdout
    assert [re.split("  +", line) for line in table.splitlines()] == [
        ["site", "type", "class", "round", "accumulate", "rule"],
        ["hidden/dot_general.lhs", "tensor<6x256xf32>", "activations", "f8E4M3FN+scale=row", "f16", "line 4"],
        ["hidden/dot_general.rhs", "tensor<256x256xf32>", "weights", "int4+scale=128", "f16", "line 3"],
        ["lm_head/dot_general.lhs", "tensor<6x256xf32>", "activations", "none", "f16", "line 5"],
        ["lm_head/dot_general.rhs", "tensor<256x10xf32>", "weights", "none", "f16", "line 5"],
    ]


def test_a_rule_may_set_the_accumulator():
    def sums(x):
        return jax.named_call(jnp.dot, name="a")(x, x), jax.named_call(jnp.sum, name="b")(x), x @ (x + 0 * x)

    def totals(recipe, **options):
        return list(map(float, rp.jit(sums, recipe=recipe, **options)(np.ones(3000, np.float32))))

    # A sum of ones stalls at 2^8 in bf16, and at 2^11 in f16.
    assert totals({"in:a": {"accumulate": "bf16"}}) == [256, 3000, 3000]
    assert totals({"all": {"accumulate": "f16"}, "in:b": {"accumulate": "bf16"}}) == [2048, 256, 2048]
    assert totals([{"at": "contractions & in:a", "accumulate": None}], accumulate="f16") == [3000, 2048, 2048]
    assert totals({"contractions": {"round": "int8", "accumulate": "bf16"}, "in:a": None}) == [256, 3000, 256]
    with pytest.raises(rp.Error, match="<recipe>:1: the sites 'inputs' hold no dot"):
        totals({"inputs": {"accumulate": "bf16"}})
    with pytest.raises(rp.Error, match=r"<recipe>:2: cannot accumulate in 'int8\+scale=row'"):
        totals({"inputs": "f16", "all": {"accumulate": "int8+scale=row"}})


LIST = [{"at": at, "round": format} for at, format in RULES.items()]
TYPED = {
    "version 1 as released": CLEAN,
    "comments": "# Mine, naïve\n---\n" + CLEAN.replace("}\n", "}  # why\n\n") + "...\n",
    "upper case": CLEAN.upper(),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n").rstrip(),
    "blocks": "rules:\n- round: int4 + scale = 128\n  at: [weights]\n- at: activations\n"
    "  round: 'f8e4m3fn+Scale=Row'\n- at: in:lm_head\n  round: null\nversion: '1'",
    "json": json.dumps({"version": 1, "rules": LIST}, separators=(",", ":")),
    "json with tabs": json.dumps({"version": 1.0, "rules": LIST}, indent="\t"),
    "json with comments": "// Mine\n" + json.dumps({"version": 1, "rules": LIST}).replace("}, ", "}, // why\n"),
    "pasted": CLEAN.replace(": ", ":\xa0"),
    "a list": json.dumps(LIST),
    "a dict": json.dumps(RULES),
}


@pytest.mark.parametrize("name", TYPED)
def test_a_file_typed_by_hand(name, file):
    wanted = rp.list_sites(model, PARAMS, X, recipe=RULES, weight_argnums=0)
    file.write_bytes(TYPED[name].encode())
    got = rp.list_sites(model, PARAMS, X, recipe=file, weight_argnums=0)
    assert re.sub(r"line \d+", "", got) == re.sub(r"line \d+", "", wanted)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version: 1", "version: 2", "1: the recipe has version '2', but this rp reads version 1"),
        ("rules:", "rule:", "2: unknown key 'rule'; a recipe has version and rules"),
        ("int4+", "int44+", "3: format 'int44' needs 2 to 16 bits"),
        ("=row", "=rows", "4: option 'scale=rows' of format 'f8E4M3FN' needs tensor, row, column, N or NxM"),
        ("f8E4M3FN", "fp8", "4: unknown format 'fp8'; did you mean f8E4M3FN"),
        ("at: weights, ", "", "3: the rule has no 'at'"),
        (", round: none", "", "5: the rule has neither 'round' nor 'accumulate'"),
        ("round: none", "round: ", "5: expected a format, or none"),
        ("round: none", "round: [a]", "5: expected a format, or none"),
        ("round: none", "round: none, Round: f16", "5: 'Round' is given twice"),
        ("round: none", "round: none, optional: maybe", "5: expected true or false, but found 'maybe'"),
        ("at: weights", "at: weights, kv", "3: unknown key 'kv'; a rule has at, "),
        ("at: weights", "at: !scalars ", "3: expected sites, in quotes if they start with '!'"),
        ("at: weights", "at: !scalars in:x", "3: YAML takes '!scalars' for a tag; put the text in quotes"),
        ("at: weights", "at: wieghts", "3: unknown site 'wieghts'"),
        (
            "lm_head",
            "lm_haed",
            "5: the site 'in:lm_haed' matches no float value in the program; the nearest names are lm_head",
        ),
        ('head"', "head", "5: this is not YAML or JSON, near '"),
        ("version", "```yaml\nversion", "1: this is not YAML or JSON, near '```yaml'"),
        ("none}", "none}\n---\nrules: []", "7: a second document begins"),
        (CLEAN, "# nothing\n", "1: the recipe is empty"),
        (CLEAN, "version: 1", "1: the recipe has no 'rules'"),
        (CLEAN, "[" * 100_000, "1: "),
        (CLEAN, "#" * (5 << 20), " a recipe has at most 4 MiB"),
        ("rules", "r\0u", "2: the recipe is not UTF-8 text"),
    ],
    ids=lambda text: text[:20].replace("\0", ""),
)
def test_a_bad_file_gets_its_line_and_cause(old, new, message, file):
    file.write_text(CLEAN.replace(old, new))
    with pytest.raises(rp.Error, match=re.escape(f"{file}:{message}")):
        on_rp(file)


def test_other_mistakes():
    with pytest.raises(rp.Error, match=r"cannot read the recipe 'w8a9': .*; the built-in ones are .* w8a8, "):
        on_rp("w8a9")
    with pytest.raises(rp.Error, match="takes no --round or --round-at"):
        on_rp("w8a8", round="bf16")
    with pytest.raises(
        rp.Error, match="<recipe>:2: the site 'in:lm_head' matches no float value in the program that an"
    ):
        on_rp({"weights & in:hidden": "int8", "in:lm_head": "int4"})
    text = jax.jit(model).lower(PARAMS, X).as_text(debug_info=True)
    with pytest.raises(rp.Error, match="--weight-argnums has 3, but 'main' has 3 arguments"):
        rp.compile(text, recipe="w8a8", weight_argnums=3)
    with pytest.raises(rp.Error, match="no argument has that name; the nearest names are params"):
        rp.compile(text, recipe="w8a8", weight_argnames="param")


def test_a_recipe_survives_its_file(tmp_path):
    rules = [
        {"at": 'loc:"é\\.#, !in:x', "round": "int8+amax=1e+20"},
        {"at": "kv", "accumulate": None, "optional": True},
        {"at": "kv", "round": None},
    ]
    recipe = rp.Recipe.load(rules)
    assert list(recipe.values()) == ["int8+scale=tensor+amax=1e20", {"accumulate": None, "optional": True}, None]
    recipe.save(tmp_path / "saved.yaml")
    assert list(rp.Recipe.load(tmp_path / "saved.yaml").items()) == list(recipe.items())
    assert (tmp_path / "saved.yaml").read_text().startswith("version: 1\n")


BUILT_IN = {
    "w8a8": ("int8+scale=row+top=127.5",) * 2,
    "w4a16": ("int4+scale=128+top=7.5", "f32"),
    "fp8": ("f8E4M3FN+scale=row",) * 2,
    "fp8_block": ("f8E4M3FN+scale=128x128", "f8E4M3FN+scale=128"),
    "w8a8_mxfp8": ("mxfp8_e4m3+round_scale",) * 2,
    "w4a4_mxfp4": ("mxfp4+round_scale",) * 2,
    "w4a4_nvfp4": ("nvfp4+global_scale",) * 2,
    "fp8_training": ("f8E4M3FN+scale=tensor",) * 2,
}


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_recipes_round_the_layers_but_the_head(name):
    weights, activations = BUILT_IN[name]
    hidden = rp.round(X, activations) @ rp.round(PARAMS["a"].T, weights).T
    assert relative_error(on_rp(name.upper()), hidden @ PARAMS["b"]) < 1e-6
    assert relative_error(rp.jit(lambda x: x @ PARAMS["a"], recipe=name)(X), hidden) < 1e-6
    assert tool("rp-run", f"--show-recipe={name}").stdout == (ROOT / f"recipes/{name}.yaml").read_text()


def train(recipe):
    """An MLP's accuracy on points that it has not seen. They are many, so that a point of accuracy is not noise."""
    kinds = np.arange(40_000) % 30
    images, labels = normal(30, 64)[kinds] + 2 * normal(len(kinds), 64), kinds // 3

    def scores(params, x):
        return jax.nn.relu(x @ params[0] + params[1]) @ params[2] + params[3]

    def loss(params, x, y):
        return -jnp.take_along_axis(jax.nn.log_softmax(scores(params, x)), y[:, None], 1).mean()

    def adam(params, m, v, t, x, y):
        g = jax.grad(loss)(params, x, y)
        m = [0.9 * m + 0.1 * g for m, g in zip(m, g, strict=True)]
        v = [0.999 * v + 0.001 * g * g for v, g in zip(v, g, strict=True)]
        steps = [m / (1 - 0.9**t) / (jnp.sqrt(v / (1 - 0.999**t)) + 1e-8) for m, v in zip(m, v, strict=True)]
        return [p - 3e-3 * step for p, step in zip(params, steps, strict=True)], m, v

    params = [normal(64, 96) / 8, np.zeros(96, np.float32), normal(96, 10) / 10, np.zeros(10, np.float32)]
    m = v = [np.zeros_like(p) for p in params]
    step, random = rp.jit(adam, recipe=recipe, weight_argnums=0), np.random.default_rng(0)
    for t in range(1, 601):
        batch = random.integers(20_000, size=64)
        params, m, v = step(params, m, v, np.float32(t), images[batch], labels[batch])
    return float((scores(params, images[20_000:]).argmax(1) == labels[20_000:]).mean()), params[0]


def test_an_mlp_trains_with_adam():
    wanted, exact = train(None)
    assert wanted > 0.8
    for recipe in ("bf16_training", "fp8_training"):
        accuracy, weights = train(recipe)
        print(recipe, accuracy, wanted)
        assert abs(accuracy - wanted) <= 0.01
        assert 0 < relative_error(weights, exact) < 0.5
