"""Programs and sweeps on several ranks of one host."""

import contextlib
import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax.sharding import PartitionSpec

from tools import BIN, ROOT, assert_same, normal, rounded_sum, run, save_inputs, tool, type_of

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader", "--mca", "pml", "ob1"]
MPIRUN += ["--mca", "oob_tcp_if_include", "lo", "--mca", "mpi_yield_when_idle", "1"]
SUM = "%c = stablehlo.add %a, %b : {0}"
# Neither associative nor commutative.
ROUNDED = """%half = stablehlo.constant dense<0.5> : {0}
  %m = stablehlo.multiply %a, %half : {0}
  %s = stablehlo.add %m, %b : {0}
  %c = stablehlo.reduce_precision %s, format = e8m7 : {0}"""


def bf16(x):
    return x.astype(ml_dtypes.bfloat16).astype(x.dtype)


def mpirun(ranks, name, *arguments, text=None, options=()):
    command = [*MPIRUN, *options, "-n", str(ranks), BIN / name, *map(str, arguments)]
    return subprocess.run(command, input=text, capture_output=True, text=True, timeout=120)


def table(groups):
    width = max(map(len, groups), default=0)
    rows = [group + [-1] * (width - len(group)) for group in groups]
    return f"replica_groups = dense<{rows or ''}> : tensor<{len(rows)}x{width}xi64>"


def function(inputs, body, results):
    arguments = ", ".join(f"%x{i}: {type_of(x)}" for i, x in enumerate(inputs))
    values = ", ".join(f"%r#{i}" for i in range(len(results)))
    types = ", ".join(map(type_of, results))
    signature = f"({', '.join(map(type_of, inputs))}) -> ({types})"
    operands = ", ".join(f"%x{i}" for i in range(len(inputs)))
    op = body.replace("OPERANDS", operands)
    ops = f"%r:{len(results)} = {op} : {signature}\nreturn {values} : {types}"
    return f"func.func @main({arguments}) -> ({types}) {{\n{ops}\n}}"


def all_reduce(inputs, groups, region=SUM):
    scalar = type_of(np.zeros((), inputs[0].dtype))
    region = f"^bb0(%a: {scalar}, %b: {scalar}):\n{region.format(scalar)}\nstablehlo.return %c : {scalar}"
    return function(inputs, f'"stablehlo.all_reduce"(OPERANDS) <{{{table(groups)}}}> ({{{region}}})', inputs)


def run_on_ranks(folder, text, inputs, *flags, results=None):
    """`inputs[rank]` is a rank's arguments. Returns each rank's results."""
    for rank, arrays in enumerate(inputs):
        (folder / str(rank)).mkdir(exist_ok=True)
        save_inputs(folder / str(rank), arrays)
    count = results or len(inputs[0])
    paths = [f"--input={folder}/{{rank}}/in{i}.npy" for i in range(len(inputs[0]))]
    paths += [f"--output={folder}/{{rank}}/out{i}.npy" for i in range(count)]
    done = mpirun(len(inputs), "rp-run", "-", "--verify-each", *paths, *flags, text=text)
    assert done.returncode == 0, done.stderr
    return [[np.load(folder / f"{rank}/out{i}.npy") for i in range(count)] for rank in range(len(inputs))]


def members(groups, rank, ranks):
    return next((group for group in groups if rank in group), [rank]) if groups else list(range(ranks))


@pytest.mark.parametrize(
    ("ranks", "groups"), [(2, []), (2, [[1, 0]]), (4, []), (4, [[0, 2], [3, 1]]), (4, [[2, 0, 3], [1]]), (4, [[3, 0]])]
)
@pytest.mark.parametrize(
    ("region", "flags", "combine"),
    [
        (SUM, [], np.add),
        (ROUNDED, [], lambda a, b: bf16(a / 2 + b)),
        (SUM, ["--accumulate=bf16"], lambda a, b: rounded_sum(a, b, ml_dtypes.bfloat16)),
    ],
    ids=["sum", "rounded", "accumulate"],
)
def test_all_reduce_folds_in_the_groups_order(tmp_path, ranks, groups, region, flags, combine):
    shapes = [(), (0, 3), (3,), (5, 1000), (700_001,)]
    inputs = [[normal(*shape, seed=rank) for shape in shapes] for rank in range(ranks)]
    for rank, results in enumerate(run_on_ranks(tmp_path, all_reduce(inputs[0], groups, region), inputs, *flags)):
        for number, got in enumerate(results):
            assert_same(got, functools.reduce(combine, [inputs[m][number] for m in members(groups, rank, ranks)]))


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.int8, np.complex128])
def test_all_reduce_of_other_types(tmp_path, dtype):
    inputs = [[(normal(9000, seed=rank) * 30).astype(dtype)] for rank in range(3)]
    for (got,) in run_on_ranks(tmp_path, all_reduce(inputs[0], []), inputs):
        assert_same(got.view(dtype), inputs[0][0] + inputs[1][0] + inputs[2][0])


def test_a_stochastic_sum_is_unbiased_and_the_same_for_all(tmp_path):
    # Each addend is a quarter of bf16's last place at 1.
    inputs = [[np.full(100_000, 2.0**-9 if rank else 1, np.float32)] for rank in range(4)]
    text = all_reduce(inputs[0], [])
    first, again = (run_on_ranks(tmp_path, text, inputs, "--accumulate=bf16+stochastic") for _ in range(2))
    for (got,) in first + again:
        assert_same(got, first[0][0])
    steps_up = (first[0][0] - 1) * 2**7
    # Three independent draws with a chance of a quarter each.
    np.testing.assert_allclose(np.bincount(steps_up.astype(int)) / 100_000, np.array([27, 27, 9, 1]) / 64, atol=0.01)
    assert (steps_up[:2048] != steps_up[2048:4096]).any()


@pytest.mark.parametrize(("groups", "dim"), [([], 0), ([[3, 0], [1, 2]], 0), ([[3, 0], [1, 2]], 1)])
def test_all_gather(tmp_path, groups, dim):
    inputs = [[normal(3, 5, seed=rank), normal(1, 7000, seed=rank)] for rank in range(4)]

    def wanted(rank):
        return [np.concatenate([inputs[m][i] for m in members(groups, rank, 4)], dim) for i in range(2)]

    op = f'"stablehlo.all_gather"(OPERANDS) <{{all_gather_dim = {dim} : i64, {table(groups)}}}>'
    for rank, results in enumerate(run_on_ranks(tmp_path, function(inputs[0], op, wanted(0)), inputs)):
        for got, array in zip(results, wanted(rank), strict=True):
            assert_same(got, array)


def test_jax_shard_map_runs_as_it_is(tmp_path):
    mesh = jax.sharding.AbstractMesh((2, 2), ("a", "b"))

    @functools.partial(jax.shard_map, mesh=mesh, in_specs=PartitionSpec("b", "a"), out_specs=PartitionSpec(("b", "a")))
    def spread(x):
        return jax.lax.psum(x, "a") + jax.lax.axis_index("a") * jax.lax.all_gather(x, "b")[1]

    x = np.arange(24, dtype=np.int32).reshape(4, 6)
    text = jax.jit(spread).trace(x).lower(lowering_platforms=("cpu",)).as_text()
    shard = x.reshape(2, 2, 2, 3).transpose(0, 2, 1, 3)
    wanted = jnp.concatenate([shard[b, 0] + shard[b, 1] + a * shard[1, a] for b in range(2) for a in range(2)])
    for (got,) in run_on_ranks(tmp_path, text, [[x]] * 4):
        assert_same(got, wanted)


IDS = """HloModule ids
add { a = u32[] parameter(0)  b = u32[] parameter(1)  c = u32[] add(a, b) }
ENTRY main {
  id = u32[] replica-id()
  sum = u32[] all-reduce(id), replica_groups=GROUPS, to_apply=add
  both = (u32[], u32[]) tuple(id, sum)
}"""


def test_the_first_rank_prints_for_all():
    printed = mpirun(3, "rp-run", "-", text=IDS.replace("GROUPS", "{}")).stdout
    assert printed == "".join(f"rank {rank}:\ntensor<ui32> {rank}\ntensor<ui32> 3\n" for rank in range(3))


def test_without_mpirun_there_is_one_replica():
    x = normal(5000)
    assert_same(run(all_reduce([x], [], ROUNDED), [x])[0], x)
    refused = tool("rp-run", "-", text=IDS.replace("GROUPS", "{{0,1}}"), check=False)
    assert refused.returncode == 1 and "<stdin>:5:3: error: replica_groups names rank 1" in refused.stderr


def test_a_rank_that_does_not_exist_is_refused(tmp_path):
    done = mpirun(
        2, "rp-run", "-", *[f"--output={tmp_path}/{{rank}}.npy"] * 2, text=IDS.replace("GROUPS", "{{0,1},{2}}")
    )
    assert done.returncode == 1 and "names rank 2, which needs 3 replicas, but there are 2" in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("ranks", [2, 4])
@pytest.mark.parametrize("name", ["rp-run", "rp-sweep"])
def test_a_missing_input_on_one_rank_fails_all(tmp_path, ranks, name):
    x = normal(8)
    for rank in set(range(ranks)) - {1}:
        np.save(tmp_path / f"{rank}.npy", x)
    done = mpirun(ranks, name, "-", f"--input={tmp_path}/{{rank}}.npy", text=all_reduce([x], []))
    assert done.returncode == 1 and done.stdout == ""
    assert done.stderr.count("1.npy': No such file") == ranks
    assert done.stderr.count("rank 1 failed") == ranks - 1


@pytest.mark.parametrize("size", [1, 100_000])
def test_ranks_that_go_different_ways_do_not_hang(size):
    text = f"""add {{ a = f32[] parameter(0)  b = f32[] parameter(1)  c = f32[] add(a, b) }}
sum {{ x = f32[{size}] parameter(0)  y = f32[{size}] all-reduce(x), to_apply=add }}
skip {{ x = f32[{size}] parameter(0) }}
ENTRY main {{
  id = u32[] replica-id()
  which = pred[] convert(id)
  x = f32[{size}] iota(), iota_dimension=0
  y = f32[{size}] conditional(which, x, x), true_computation=sum, false_computation=skip
}}"""
    done = mpirun(2, "rp-run", "-", text=text)
    assert done.returncode == 1 and "is at a different collective" in done.stderr


def test_ranks_share_the_cores(tmp_path):
    (tmp_path / "f.mlir").write_text(jax.jit(lambda: jnp.tanh(jnp.arange(1e7, dtype=np.float32))).lower().as_text())
    os.mkfifo(tmp_path / "pipe")
    command = [*MPIRUN, "--bind-to", "none", "-n", "2", BIN / "rp-run", tmp_path / "f.mlir"]

    def is_rank(path):
        with contextlib.suppress(OSError):
            return path.read_bytes().startswith(f"{BIN}/rp-run\0{tmp_path}".encode())

    # The first rank has run, and waits with its threads until its result is read.
    with subprocess.Popen([*command, f"--output={tmp_path}/pipe"]), (tmp_path / "pipe").open("rb") as pipe:
        pipe.read(1)
        ranks = [path.parent.name for path in Path("/proc").glob("[0-9]*/cmdline") if is_rank(path)]
        names = [[path.read_text() for path in Path(f"/proc/{rank}/task").glob("*/comm")] for rank in ranks]
        pipe.read()
    assert [1 + each.count("rp-helper\n") for each in names] == [max(len(os.sched_getaffinity(0)) // 2, 1)] * 2


@pytest.mark.parametrize("ranks", [2, 4])
def test_a_shared_sweep_gives_what_one_process_does(tmp_path, ranks):
    inputs = normal(16, 32), normal(32, 8)
    text = jax.jit(lambda x, w: jnp.tanh(x @ w / 9)).lower(*inputs).as_text()

    def outcome(start, name):
        paths = {flag: tmp_path / f"{name}.{flag}" for flag in ("json", "html", "output")}
        flags = [
            "--exponent=3:5",
            "--mantissa=4:10",
            "--formats=mxfp4,bf16+stochastic",
            "--sensitivity=e5m2",
            "--search=0.02",
        ]
        flags += [f"--{flag}={path}" for flag, path in paths.items()]
        done = start("rp-sweep", "-", *save_inputs(tmp_path, inputs), *flags, text=text)
        assert done.returncode == 0, done.stderr
        return done.stdout, [path.read_text() for path in paths.values()]

    assert outcome(functools.partial(mpirun, ranks), "shared") == outcome(tool, "alone")


STUDY = """
import json, os, sys
import jax.numpy as jnp, numpy as np
import rp_mlir as rp

rank, scored = os.environ.get("OMPI_COMM_WORLD_RANK", "alone"), []
random = np.random.default_rng(0)
weights, batches = random.standard_normal((2, 16, 16), np.float32), random.standard_normal((6, 8, 16), np.float32)

def model(weights, x):
    return jnp.tanh(x @ weights[0] / 4) @ weights[1]

def metric(y, x):
    scored.append(1)
    return (y * y).mean()

options = {"metric": [metric, "kl"], "recipes": ["fp8", "w4a4_mxfp4"], "weight_argnums": 0}
reports = [
    rp.sweep(model, list(weights), batches=iter(batches), choices=["w4a16", "w8a8"], search=0.01, **options),
    rp.sweep(model, list(weights), batches[0], sensitivity="mxfp4", **options),
]
json.dump([len(scored), [report.data for report in reports]], open(f"{sys.argv[1]}/{rank}.json", "w"))
"""


def test_ranks_share_batches_and_recipes_from_python(tmp_path):
    (tmp_path / "study.py").write_text(STUDY)
    command = [sys.executable, tmp_path / "study.py", tmp_path]
    for launcher in ([], [*MPIRUN, "-n", "2"]):
        environment = {**os.environ, "PYTHONPATH": str(BIN.parent / "python")}
        subprocess.run([*launcher, *command], check=True, env=environment, timeout=300)
    (work, wanted), *ranks = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in ("alone", 0, 1))
    for share, reports in ranks:
        assert reports == wanted and share < 0.7 * work


def test_a_sweep_of_collectives_runs_on_all_replicas(tmp_path):
    inputs = [normal(64, seed=rank) for rank in range(2)]
    for rank, x in enumerate(inputs):
        np.save(tmp_path / f"{rank}.npy", x)
    flags = [f"--input={tmp_path}/{{rank}}.npy", "--formats=bf16,f16", "--round-at=inputs", "--json=-", "--search=0.01"]
    done = mpirun(2, "rp-sweep", "-", *flags, f"--output={tmp_path}/mixed.mlir", text=all_reduce(inputs[:1], []))
    exact = sum(inputs)
    error = np.linalg.norm(sum(map(bf16, inputs)) - exact) / np.linalg.norm(exact)
    assert json.loads(done.stdout)["results"][0]["error"] == pytest.approx(error, rel=1e-5)


def test_a_sweep_reaches_the_rounding_within_an_all_reduce(tmp_path):
    inputs = [normal(64, seed=rank) for rank in range(2)]
    for rank, x in enumerate(inputs):
        np.save(tmp_path / f"{rank}.npy", x)
    flags = [f"--input={tmp_path}/{{rank}}.npy", "--formats=f16", "--round-at=existing", "--json=-"]
    done = mpirun(2, "rp-sweep", "-", *flags, text=all_reduce(inputs[:1], [], ROUNDED))
    exact = inputs[0] / 2 + inputs[1]
    error = np.linalg.norm(exact.astype(np.float16) - exact) / np.linalg.norm(exact)
    assert json.loads(done.stdout)["results"][0]["error"] == pytest.approx(error, rel=1e-5)


def test_the_example_ranks_the_formats():
    command = [
        sys.executable,
        ROOT / "examples/gradients.py",
        "--rp-run",
        BIN / "rp-run",
        "--ranks=4",
        "--",
        *MPIRUN[1:],
    ]
    rows = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()[2:]
    (f32, _), (nearest, kept), (stochastic, averaged) = ([float(cell) for cell in row.split("|")[2:4]] for row in rows)
    assert f32 < 1e-6 and 1e-3 < nearest < stochastic < 1e-2
    assert averaged < kept
