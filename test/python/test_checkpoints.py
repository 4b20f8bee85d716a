"""Which array of a checkpoint goes to which parameter, and which file a result goes to."""

import json

import jax
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from tools import assert_same, tool


def flat(q, k, v):
    return 100 * q + 10 * k + v


def nested(params):
    return flat(params["w"], params["head"]["w"], params["b"])


ONE = np.int32(1)
FLAT = jax.jit(flat).lower(ONE, ONE, ONE).as_text(debug_info=True)
NESTED = jax.jit(nested).lower({"w": ONE, "head": {"w": ONE}, "b": ONE}).as_text(debug_info=True)


def numbered(names):
    return {name: np.array(i + 1, np.int32) for i, name in enumerate(names.split())}


def printed(text, *paths):
    result = tool("rp-run", "-", *(f"--input={path}" for path in paths), text=text, check=False)
    return result.stdout + result.stderr


@pytest.mark.parametrize(
    ("text", "names", "wanted"),
    [
        (FLAT, "model.q model.k model.v", "> 123"),
        (FLAT, "module/attn/q module/attn/k module/attn/v module/attn/a", "> 123"),
        (FLAT, "q k v ema.q ema.k ema.v", "> 123"),
        (NESTED, "model.w model.head.w model.b", "> 123"),
        (NESTED, "state.params.w state.params.head.w state.params.b state.moments.w", "> 123"),
        (FLAT, "model.q model.k model.v ema.q", "both 'ema.q' and 'model.q' could be the parameter 'q'"),
        (FLAT, "model.query model.k model.v", "no array is named after the next parameter, 'q'"),
        (FLAT, "wq wk wv", "no array is named after a parameter"),
    ],
    ids=lambda value: "",
)
def test_names_match_or_are_refused(tmp_path, text, names, wanted):
    save_file(numbered(names), tmp_path / "w.safetensors")
    assert wanted in printed(text, tmp_path / "w.safetensors")


def test_prefixed_names_win_over_the_saved_order(tmp_path):
    np.savez(tmp_path / "w.npz", **dict(reversed(numbered("model.q model.k model.v").items())))
    assert "> 123" in printed(FLAT, tmp_path / "w.npz")


PLACES = {"model.q": "model-2.safetensors", "model.k": "model-1.safetensors", "model.v": "model-2.safetensors"}
INDEX = json.dumps({"metadata": {"total_size": 12}, "weight_map": PLACES}, indent=2)


@pytest.fixture
def index(tmp_path):
    for place in set(PLACES.values()):
        save_file(
            {name: x for name, x in numbered(" ".join(PLACES)).items() if PLACES[name] == place}, tmp_path / place
        )
    return tmp_path / "model.safetensors.index.json"


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (INDEX, "> 123"),
        ("\ufeff" + INDEX.replace("\n", "\r\n"), "> 123"),
        (INDEX.replace("model-1", "model-3"), "model-3.safetensors': No such file"),
        (INDEX.replace("model-1", "model-2"), "puts 'model.k' in 'model-2.safetensors', which does not have it"),
        (INDEX.replace("model-1.safetensors", "model.safetensors.index.json"), "not a .safetensors file"),
        (INDEX[:-9], "the index is not JSON"),
        ('{"model_type": "gpt2"}', "needs a weight_map"),
        ("[" * 999, "nested more than"),
    ],
    ids=lambda value: "",
)
def test_sharded_checkpoints(index, text, wanted):
    index.write_bytes(text.encode())
    assert wanted in printed(FLAT, index)


def test_one_array_of_a_sharded_checkpoint(index):
    index.write_text(INDEX)
    assert "> 321" in printed(FLAT, *(f"{index}:model.{name}" for name in "vkq"))


@pytest.mark.parametrize(
    ("dtype", "element", "data", "wanted"),
    [
        ("F4", "f4E2M1FN", [0x21, 0x7F, 0x08], np.array([0.5, 1, -6, 6, -0.0, 0], ml_dtypes.float4_e2m1fn)),
        ("F8_E8M0", "f8E8M0FNU", [0, 126, 127, 130, 254, 255], np.float32([2.0**-127, 0.5, 1, 8, 2.0**127, np.nan])),
    ],
)
@pytest.mark.parametrize("is_cast", [False, True])
def test_microscaling_types(tmp_path, dtype, element, data, wanted, is_cast):
    header = json.dumps({"x": {"dtype": dtype, "shape": [2, 3], "data_offsets": [0, len(data)]}}).encode()
    (tmp_path / "x.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + bytes(data))
    given = f"tensor<2x3x{'f32' if is_cast else element}>"
    text = f"""func.func @main(%x: {given}) -> tensor<2x3xf32> {{
      %0 = rp.convert %x : ({given}) -> tensor<2x3xf32>
      return %0 : tensor<2x3xf32> }}"""
    flags = [f"--input={tmp_path}/x.safetensors", f"--output={tmp_path}/y.npy", f"--cast-inputs={is_cast}"]
    tool("rp-run", "-", *flags, text=text)
    assert_same(np.load(tmp_path / "y.npy").ravel(), wanted.astype(np.float32))


@pytest.mark.parametrize("other", ["y", "./y", "link/y"])
@pytest.mark.parametrize("command", [["rp-run", "--output", "--output"], ["rp-sweep", "--json", "--html"]])
def test_two_outputs_cannot_be_one_file(tmp_path, command, other):
    (tmp_path / "link").symlink_to(tmp_path)
    text = jax.jit(lambda: (1.0, 2.0)).lower().as_text()
    name, first, second = command
    result = tool(name, "-", f"{first}={tmp_path}/y", f"{second}={tmp_path}/{other}", text=text, check=False)
    assert result.returncode == 1 and "are one file" in result.stderr and not (tmp_path / "y").exists()
    tool(name, "-", f"{first}=/dev/null", f"{second}=/dev/null", text=text)
