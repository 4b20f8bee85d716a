"""Bytecode, jax.export's programs and symbolic shapes."""

import io

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export

import rp_mlir as rp
from tools import normal, run, tool

WEIGHTS = normal(4, 3)


def model(x, w):
    y = jnp.tanh(x @ w)
    return jnp.concatenate([y[1:], y.mean(0, keepdims=True) + jnp.arange(x.shape[0]).sum()]).reshape(-1)


def exported(rows, **options):
    shape = export.symbolic_shape(f"{rows}, 4")
    return export.export(jax.jit(model), **options)(jax.ShapeDtypeStruct(shape, np.float32), WEIGHTS)


def plain_bytecode(program):
    from jax._src.interpreters import mlir

    with mlir.make_ir_context():
        file = io.BytesIO()
        mlir.ir.Module.parse(program.mlir_module()).operation.write_bytecode(file)
        return file.getvalue()


FORMS = {
    "exported": lambda program: program,
    "serialized": lambda program: program.serialize(),
    "portable": lambda program: program.mlir_module_serialized,
    "bytecode": plain_bytecode,
    "text": lambda program: program.mlir_module(),
    "text_as_bytes": lambda program: program.mlir_module().encode("utf-8-sig"),
}


@pytest.mark.parametrize("door", [rp.compile, rp.jit])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_runs(form, door):
    for rows, sizes in (("5", [5]), ("b", [2, 7, 2])):
        function = door(FORMS[form](exported(rows)), round="bf16", round_at="contractions")
        for x in (normal(size, 4) for size in sizes):
            wanted = model(rp.round(x, "bf16"), rp.round(WEIGHTS, "bf16"))
            np.testing.assert_allclose(function(x, WEIGHTS), wanted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("platforms", [["tpu"], ["tpu", "cpu"]])
def test_an_export_for_another_platform_keeps_its_trees_and_unused_arguments(platforms):
    def solve(system, unused):
        return {"x": jnp.linalg.solve(system["a"], system["b"])}

    system = {"a": normal(4, 4), "b": normal(4)}
    saved = export.export(jax.jit(solve), platforms=platforms)(system, WEIGHTS).serialize()
    wanted = np.linalg.solve(system["a"], system["b"])
    np.testing.assert_allclose(rp.jit(saved)(system, WEIGHTS)["x"], wanted, rtol=1e-4)
    np.testing.assert_allclose(rp.compile(saved)(*system.values(), WEIGHTS), wanted, rtol=1e-4)


def test_a_function_may_call_a_symbolic_export():
    x, program = normal(3, 4), exported("b")
    got = rp.jit(lambda x, w: 2 * program.call(x, w), recipe={"weights": "f32"}, weight_argnums=1)(x, WEIGHTS)
    np.testing.assert_allclose(got, 2 * model(x, WEIGHTS), rtol=1e-5)


@pytest.mark.parametrize("form", ["serialized", "portable"])
def test_a_sweep_takes_batches_of_several_sizes(form):
    batches = [(normal(rows, 4), WEIGHTS) for rows in (2, 3)]
    report = rp.sweep(FORMS[form](exported("b")), batches=batches, formats=["bf16"], exponent=[], mantissa=[])
    assert "bf16" in report.text


@pytest.mark.parametrize("form", ["serialized", "portable"])
def test_the_tools_say_how_to_convert(form, tmp_path):
    saved, x = FORMS[form](exported("b")), normal(3, 4)
    path = tmp_path / "saved"
    path.write_bytes(saved)
    refused = tool("rp-run", path, check=False)
    assert refused.returncode == 1 and "rp_mlir.export(open(FILE, 'rb').read(), *inputs" in refused.stderr
    files = rp.export(path.read_bytes(), x, WEIGHTS, path=tmp_path / "out")
    np.testing.assert_allclose(run(files.program.read_text(), [x, WEIGHTS])[0], model(x, WEIGHTS), rtol=1e-5)


@pytest.mark.parametrize("form", ["serialized", "text"])
def test_inputs_that_do_not_fit_are_refused(form):
    function = rp.compile(FORMS[form](exported("2 * b")))
    with pytest.raises(rp.Error, match="remainder 1"):
        function(normal(3, 4), WEIGHTS)
    with pytest.raises(rp.Error, match=r"\(2, 5\)|2,5"):
        function(normal(2, 5), WEIGHTS)
    with pytest.raises(rp.Error, match="expects 2 inputs, but found 1"):
        function(normal(2, 4))


@pytest.mark.parametrize("form", ["serialized", "portable"])
def test_a_damaged_file_is_refused(form):
    saved = bytes(FORMS[form](exported("5")))
    with pytest.raises(rp.Error, match="cannot be read"):
        rp.compile(saved[: saved.index(b"ML\xefR") + 40])


@pytest.mark.parametrize("ordered", [False, True])
def test_a_print_is_dropped_with_a_warning(ordered):
    def function(x, w):
        def step(_, y):
            jax.debug.print("{}", y, ordered=ordered)
            return y * w

        return jax.lax.fori_loop(0, 2, step, x)

    x = np.float32([1, 2])
    with pytest.warns(UserWarning, match=r"test_saved.py:\d+:\d+: .*jax.debug.print, is dropped"):
        assert rp.jit(function, weight_argnums=1)(x, x).tolist() == [1, 8]


def test_a_callback_with_results_is_refused():
    with pytest.raises(rp.Error, match="pure_callback"):
        rp.jit(lambda x: jax.pure_callback(np.sin, x, x))(WEIGHTS)
