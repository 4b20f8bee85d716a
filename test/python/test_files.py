"""Arrays and programs as users save them."""

import io
import pickle
import re
import subprocess
import zipfile

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from tools import BIN, NAMES, assert_same, normal, program, tool

X, LARGE = normal(3, 4, 5), np.arange(5_000_000, dtype=np.float32) % 1000
SAFETENSORS_TYPES = [bool, np.int8, np.uint16, np.int64, np.float16, np.float32, np.float64, np.complex64]
SAFETENSORS_TYPES += [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]


def npy(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


def npz(*arrays, save=np.savez, **named):
    stream = io.BytesIO()
    save(stream, *arrays, **named)
    return stream.getvalue()


def tensors(**named):
    return safetensors.numpy.save(named, {"format": "np"})


def checkpoint():
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps(X))
    return stream.getvalue()


def with_header(text):
    return len(text).to_bytes(8, "little") + text


def hlo_copy(like):
    name = NAMES[like.dtype].lower().replace("ui", "u")
    element = {"i1": "pred", "complex<f32>": "c64", "complex<f64>": "c128"}.get(name, re.sub("^i", "s", name))
    shape = f"{element}[{','.join(map(str, like.shape))}]"
    return f"ENTRY main {{ x = {shape} parameter(0)  y = {shape} copy(x) }}"


@pytest.fixture(params=[lambda like: program(["stablehlo.reshape %x"], like), hlo_copy], ids=["stablehlo", "hlo"])
def copy_through(request, tmp_path):
    """Copies the array in a file of these contents to out.npy."""

    def run(like, contents, *flags, name="in.npy"):
        (tmp_path / name).write_bytes(contents)
        paths = f"--input={tmp_path / name}", f"--output={tmp_path}/out.npy"
        return tool("rp-run", "-", *paths, *flags, text=request.param(like), check=False)

    return run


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
        (X, npz(X)),
        (X, npz(x=np.asfortranarray(X.astype(">f4")), save=np.savez_compressed)),
        (X[:0], npz(X[:0])),
        (LARGE, npz(LARGE, save=np.savez_compressed)),
        (X.astype(ml_dtypes.bfloat16), npz(X.astype(ml_dtypes.bfloat16))),
        *((X.astype(dtype), tensors(x=X.astype(dtype))) for dtype in SAFETENSORS_TYPES),
        (X[0, 0, 0], tensors(x=np.array(X[0, 0, 0]))),
        (X[:0], tensors(x=X[:0])),
        (LARGE, tensors(x=LARGE)),
    ],
    ids=lambda value: "",
)
def test_arrays_read_and_write(tmp_path, copy_through, array, contents):
    assert copy_through(array, contents).stderr == ""
    assert_same(np.load(tmp_path / "out.npy").view(array.dtype), array)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (
            npy(X.astype(np.float64)),
            "expected tensor<3x4x5xf32>, but found tensor<3x4x5xf64>; --cast-inputs converts it",
        ),
        (npy(X[0]), "expected tensor<3x4x5xf32>, but found tensor<4x5xf32>"),
        (npy(X.astype(ml_dtypes.bfloat16)), "but found tensor<3x4x5x'V2'>"),
        (npy(X)[:-1], "truncated"),
        (npy(X)[:20], "truncated"),
        (pickle.dumps(X), "pickle"),
        (npy(X.astype(object)), "pickled"),
        (b"", "not a .npy file"),
        (npz(X)[:-30], "truncated"),
        (npz(X).replace(X.tobytes()[-8:], bytes(8)), "CRC error"),
        (npz(w=X.astype(object)), "'w': the array holds pickled objects"),
        (npz(w=X[0]), "'w': expected tensor<3x4x5xf32>"),
        (checkpoint(), "pickled PyTorch checkpoint"),
        (tensors(w=X)[:-1], "truncated within 'w'"),
        (tensors(w=X)[:20], "truncated within its header"),
        (with_header(b"{oops"), "not JSON"),
        (with_header(b'{"w": {"dtype": "F32"}}'), "does not describe 'w'"),
        (with_header(b'{"w":' + b"[" * 100_000), "nested more than 128 deep"),
    ],
    ids=lambda value: "",
)
def test_bad_arrays_are_refused_by_name(copy_through, contents, message):
    result = copy_through(X, contents)
    assert result.returncode == 1
    assert "in.npy" in result.stderr and message in result.stderr


@pytest.mark.parametrize("save", [npy, npz, lambda x: tensors(x=x)])
@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        # By way of f32, this would round twice, and to 1.
        (np.array([1 + 2**-8 + 2**-40, 1e300]), np.array([1 + 2**-7, np.inf], ml_dtypes.bfloat16)),
        (X.astype(np.float64), X),
        (np.array([-(2**31), 7]), np.array([-(2**31), 7], np.int32)),
        (np.array([3, 2**24 + 1]), np.array([3, 2**24], np.float32)),
    ],
)
def test_inputs_are_cast_on_request(tmp_path, copy_through, save, given, wanted):
    assert "--cast-inputs" in copy_through(wanted, save(given)).stderr
    assert copy_through(wanted, save(given), "--cast-inputs").stderr == ""
    assert_same(np.load(tmp_path / "out.npy").view(wanted.dtype), wanted)


@pytest.mark.parametrize("value", [2**31, 0.5, np.nan])
def test_a_cast_never_changes_an_integer(copy_through, value):
    result = copy_through(np.zeros(2, np.int32), npy(np.array([1, value])), "--cast-inputs")
    assert result.returncode == 1 and f"element 1 is {value}, which i32 cannot hold" in result.stderr


def digits(folder, files, paths, named=None):
    """What rp-run prints for 100 * params["b"]["w"] + 10 * params["w"] + x, with the parameters in that order."""
    one = np.int32(0)
    lowered = jax.jit(lambda params, x: 100 * params["b"]["w"] + 10 * params["w"] + x).lower(
        {"b": {"w": one}, "w": one}, one
    )
    text = lowered.as_text(named, debug_info=True) if named else lowered.as_text()
    for name, contents in files.items():
        (folder / name).write_bytes(contents)
    result = tool("rp-run", "-", *(f"--input={folder}/{path}" for path in paths), text=text, check=False)
    return result.stdout + result.stderr


ONE, TWO, THREE = (np.array(value, np.int32) for value in (1, 2, 3))


@pytest.mark.parametrize("dialect", ["stablehlo", "hlo"])
@pytest.mark.parametrize("save", [npz, tensors])
def test_an_archive_goes_by_the_parameters_names(tmp_path, dialect, save):
    files = {"weights": save(**{"unused": X, "w": TWO, "b.w": ONE}), "x.npy": npy(THREE)}
    assert digits(tmp_path, files, ["weights", "x.npy"], dialect) == "tensor<i32> 123\n"
    misnamed = digits(tmp_path, {"all": save(x=THREE, first=ONE, second=TWO)}, ["all"], dialect)
    assert "no array is named after the next parameter" in misnamed


@pytest.mark.parametrize(
    ("files", "paths", "printed"),
    [
        ({"a.npz": npz(z=ONE, y=TWO, x=THREE)}, ["a.npz"], "> 123"),
        ({"a.safetensors": tensors(z=THREE, y=TWO, x=ONE)}, ["a.safetensors"], "> 123"),
        ({"a.npz": npz(p=TWO, q=ONE), "é.npy": npy(THREE)}, ["a.npz:q", "a.npz:p", "é.npy"], "> 123"),
        ({"a.safetensors": tensors(**{"p:0": TWO})}, ["a.safetensors:p:0"] * 3, "> 222"),
        ({"a.npz": npz(p=ONE, q=TWO)}, ["a.npz:r"], "no array 'r'; the file has 'p', 'q'"),
        ({"a.npz": npz(ONE, TWO)}, ["a.npz", "a.npz"], "'), but found 4"),
        ({"a.safetensors": tensors(w1=ONE, w2=TWO, w10=THREE)}, ["a.safetensors"], "sort differently"),
    ],
    ids=lambda value: "",
)
def test_an_archive_for_nameless_parameters(tmp_path, files, paths, printed):
    assert printed in digits(tmp_path, files, paths)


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


@pytest.mark.parametrize("command", [["rp-opt"], ["rp-translate", "--import-stablehlo"]])
def test_bad_input_leaves_the_old_output_whole(tmp_path, command):
    old, link = tmp_path / "old.mlir", tmp_path / "link.mlir"
    old.write_text("old")
    link.symlink_to(old)
    assert tool(*command, "-o", link, text="nonsense", check=False).returncode == 1
    assert old.read_text() == "old"
    tool(*command, f"-o={link}", text=program(["rp.copy %x"], X))
    assert link.is_symlink() and "rp.copy" in old.read_text()
    assert "rp.copy" in tool(*command, old, "-o", "/dev/stdout").stdout


def test_a_full_disk_is_an_error():
    result = tool("rp-run", "-", "--output=/dev/full", text="ENTRY e { x = f32[] constant(1) }", check=False)
    assert result.returncode == 1 and "No space left" in result.stderr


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
        ("HloModule m".encode("utf-16"), "UTF-16"),
        (b"ENTRY e { x = " + b"(" * 100_000, "nested more than 128 deep"),
        (b"ENTRY e { x = f32[9999999999,9999999999] parameter(0) }", "more than 2^40 elements"),
        (b"ENTRY e { x = f32[" + b"1," * 40 + b"1] parameter(0) }", "rank 41; the limit is 32"),
        (b"ENTRY e { x = f32[1000000,1000000] iota(), iota_dimension=0 }", "bytes of memory are needed"),
    ],
    ids=lambda value: "",
)
def test_unreadable_programs_are_explained(tmp_path, contents, message):
    (tmp_path / "program.mlir").write_bytes(contents)
    result = tool("rp-run", tmp_path / "program.mlir", check=False)
    assert result.returncode == 1 and message in result.stderr


HUGE = "tensor<1000000x1000000xf32>"


@pytest.mark.skipif("sanitize" in BIN.parent.name, reason="ASan reserves terabytes of address space")
@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "rp-run",
            f"func.func @main() -> {HUGE} {{ %0 = stablehlo.constant dense<1.0> : {HUGE} return %0 : {HUGE} }}",
            "memory",
        ),
        (
            "rp-run",
            "ENTRY e { x = f32[1000000,1000000] parameter(0)  y = f32[1000000,1000000] dot(x, x),"
            " lhs_contracting_dims={1}, rhs_contracting_dims={0} }",
            "memory",
        ),
        ("rp-sweep", "ENTRY e { x = f32[1000000,1000000] iota(), iota_dimension=0 }", "memory"),
        ("rp-run", "ENTRY e { x = f32[1000,1000000] iota(), iota_dimension=0 }", "can have 2,147,483,648"),
        ("rp-run", '"stablehlo.case"() ({' * 100_000, "nested more than 128 deep"),
        ("rp-opt", '"rp.case"() ({' * 100_000, "nested more than 128 deep"),
        (
            "rp-opt",
            "func.func @f() { %0 = rp.iota dim = 0 : tensor<9999999999x9999999999xf32> return }",
            "within the limits",
        ),
    ],
    ids=lambda value: "",
)
def test_limits_hold_under_a_memory_cap(name, text, message):
    capped = ["bash", "-c", 'ulimit -v 2097152; exec "$@"', "-", BIN / name, "-"]
    result = subprocess.run(capped, input=text, capture_output=True, text=True)
    assert result.returncode == 1 and message in result.stderr
