"""The op `rp.attention` and its twin."""

import numpy as np
import pytest
import torch

import rp_mlir as rp
from test_quantized import run_twins
from tiled_attention import tiled
from tools import assert_same, normal, relative_error, run, tool, type_of

Q, K, V = normal(2, 4, 50, 8), normal(2, 2, 90, 8, seed=1), normal(2, 2, 90, 12, seed=2)
ROWS, COLUMNS = np.arange(50)[:, None], np.arange(90)
SEEN, ADDED = normal(2, 1, 50, 90) > 0, normal(1, 4, 1, 90)
SEEN[:, :, 3] = False
# Each has the op's attributes, its mask, and NumPy's options.
CASES = {
    "plain": ("", None, {}),
    "scaled": ("scale = -0.5", None, {"scale": -0.5}),
    "causal": ("causal", None, {"bias": np.where(COLUMNS <= ROWS, 0, -np.inf)}),
    "a window": ("causal, window = 7", None, {"bias": np.where((COLUMNS <= ROWS) & (COLUMNS > ROWS - 7), 0, -np.inf)}),
    "a soft cap and a bias": ("soft_cap = 1.5", ADDED, {"cap": 1.5, "bias": ADDED}),
    "booleans": ("", SEEN, {"bias": np.where(SEEN, 0, -np.inf)}),
}


def text_of(attributes, inputs, result="tensor<2x4x50x12xf32>"):
    types = list(map(type_of, inputs))
    return f"""func.func @main({", ".join(f"%{i}: {each}" for i, each in enumerate(types))}) -> {result} {{
      %r = rp.attention {", ".join(f"%{i}" for i in range(len(types)))} {{{attributes}}}
          : ({", ".join(types)}) -> {result}
      return %r : {result}
    }}"""


@pytest.mark.parametrize("name", CASES)
def test_the_op_its_twin_and_its_kernels_agree_with_numpy(name):
    attributes, mask, options = CASES[name]
    inputs = [Q, K, V] + [mask] * (mask is not None)
    text = text_of(attributes, inputs)
    wanted = tiled(Q, K.repeat(2, 1), V.repeat(2, 1), **{"scale": 8**-0.5} | options)
    [got], [in_tiles] = (run(text, inputs, flags) for flags in ([], ["--attention=flash2+keys=16"]))
    assert max(relative_error(got, wanted), relative_error(in_tiles, wanted)) < 1e-6
    twin = tool("rp-opt", "--rp-to-lrp", text=text).stdout
    assert "lrp.attention" in twin
    assert relative_error(run_twins(text, inputs, [got])[0], wanted) < 1e-6


def test_sdpa_becomes_the_op(tmp_path):
    def function(q, k):
        return torch.nn.functional.scaled_dot_product_attention(q, k, k, is_causal=True, enable_gqa=True)

    text = rp.export(function, *map(torch.from_numpy, (Q, K)), path=tmp_path).program.read_text()
    assert text.count("rp.attention ") == 1 and "causal" in text and "dot_general" not in text


def test_passes_see_the_sites_of_the_op():
    text = text_of("", [Q, K, V])
    rounded = tool("rp-opt", "--rp-round=format=e5m2 at=kv", "--rp-accumulate=format=f16", text=text).stdout
    flags = ["--round=e5m2", "--round-at=kv", "--accumulate=f16"]
    assert_same(run(rounded, [Q, K, V])[0], run(text, [Q, K, V], flags)[0])
    assert rounded.count("rp.reduce_precision") == 2


@pytest.mark.parametrize(
    ("attributes", "inputs", "message"),
    [
        ("", [Q, K[..., :4], V], "must have the same channels"),
        ("", [Q, K, V[:, :, :9]], "the same heads and tokens"),
        ("", [Q[:, :3], K, V], "cannot share 2 key heads among 3 query heads"),
        ("", [Q, K, V, ADDED[0]], "dimensions in each operand"),
        ("", [Q, K, V, ADDED[:, :2]], "has a mask of [1, 2, 1, 90] for scores of [2, 4, 50, 90]"),
        ("soft_cap = 0.0", [Q, K, V], "needs a positive soft_cap"),
        ("window = 0", [Q, K, V], "whose value is positive"),
    ],
)
def test_a_bad_op_is_refused(attributes, inputs, message):
    assert message in tool("rp-opt", text=text_of(attributes, inputs), check=False).stderr
