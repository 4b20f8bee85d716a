"""Arrays and programs as users save them."""

import io
import pickle
import subprocess

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

from tools import BIN, NAMES, assert_same, normal, program, tool

X = normal(3, 4, 5)


def npy(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


def copy_through(folder, like, contents):
    (folder / "in.npy").write_bytes(contents)
    paths = f"--input={folder}/in.npy", f"--output={folder}/out.npy"
    return tool("rp-run", "-", *paths, text=program(["rp.copy %x"], like), check=False)


@pytest.mark.parametrize(
    ("array", "contents"),
    [
        *((X.astype(dtype), npy(X.astype(dtype))) for dtype in NAMES if dtype.kind != "u"),
        *((X, npy(X, (major, 0))) for major in (1, 2, 3)),
        (X, npy(np.asfortranarray(X))),
        (X, npy(X.astype(">f4"))),
        (X + 1j, npy((X + 1j).astype(">c8"))),
        (X[0, 0, 0], npy(np.array(X[0, 0, 0]))),
        (X[:0], npy(X[:0])),
    ],
    ids=lambda value: "",
)
def test_arrays_read_and_write(tmp_path, array, contents):
    assert copy_through(tmp_path, array, contents).stderr == ""
    assert_same(np.load(tmp_path / "out.npy").view(array.dtype), array)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (npy(X.astype(np.float64)), "expected tensor<3x4x5xf32>, but found tensor<3x4x5xf64>"),
        (npy(X[0]), "expected tensor<3x4x5xf32>, but found tensor<4x5xf32>"),
        (npy(X.astype(ml_dtypes.bfloat16)), "but found tensor<3x4x5x'V2'>"),
        (npy(X)[:-1], "truncated"),
        (npy(X)[:20], "truncated"),
        (pickle.dumps(X), "pickle"),
        (npy(X.astype(object)), "pickled"),
        (b"", "not a .npy file"),
    ],
    ids=lambda value: "",
)
def test_bad_arrays_are_refused_by_name(tmp_path, contents, message):
    result = copy_through(tmp_path, X, contents)
    assert result.returncode == 1
    assert "in.npy" in result.stderr and message in result.stderr


def test_a_failed_write_leaves_the_old_file_whole(tmp_path):
    limited = ["bash", "-c", 'trap "" XFSZ; ulimit -f 64; exec "$@"', "-"]
    (tmp_path / "out.npy").write_text("old")
    result = subprocess.run(
        [*limited, BIN / "rp-run", "-", f"--output={tmp_path}/out.npy"],
        input=jax.jit(lambda: jnp.ones(1 << 16)).lower().as_text(),
        capture_output=True, text=True,
    )  # fmt: skip
    assert result.returncode == 1 and "out.npy" in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("dialect", ["stablehlo", "hlo"])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.rstrip().encode(),
    ],
)
def test_programs_as_editors_save_them(tmp_path, dialect, save):
    path = tmp_path / "modèle 模型.txt"
    path.write_bytes(save(jax.jit(lambda: jnp.arange(3.0) * 2).lower().as_text(dialect)))
    assert tool("rp-run", path).stdout == "tensor<3xf64> [0, 2, 4]\n"


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "empty"),
        ("module {}".encode("utf-16"), "UTF-16"),
        (b"ML\xefR\x0d", "bytecode"),
        (str(jax.make_jaxpr(jnp.sin)(1.0)).encode(), "jaxpr"),
        (b"module {" * 100_000, "nested more than 128 deep"),
        (b"func.func @main(%x: tensor<9999999999x9999999999xf32>) { return }", "more than 2^40 elements"),
        (b"ENTRY e { x = f32[1000000,1000000] iota(), iota_dimension=0 }", "bytes of memory are needed"),
    ],
    ids=lambda value: "",
)
def test_unreadable_programs_are_explained(tmp_path, contents, message):
    (tmp_path / "program.mlir").write_bytes(contents)
    result = tool("rp-run", tmp_path / "program.mlir", check=False)
    assert result.returncode == 1 and message in result.stderr
