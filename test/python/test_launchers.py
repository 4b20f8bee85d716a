"""Processes that something other than `mpirun` started, and loops that stall on several ranks."""

import json
import os
import subprocess
from functools import partial

import numpy as np
import pytest

from test_replicas import MPIRUN, mpirun
from tools import BIN

RANK = "func.func @main() -> tensor<ui32> {\n%0 = stablehlo.replica_id : tensor<ui32>\nreturn %0 : tensor<ui32>\n}"


@pytest.mark.parametrize(
    ("variables", "refusal"),
    [
        ("PMI_SIZE=2 PMI_RANK=0", "MPICH's mpiexec or another PMI launcher started 2 ranks"),
        ("MV2_COMM_WORLD_SIZE=3", "started 3 ranks"),
        ("SLURM_STEP_NUM_TASKS=4 SLURM_NTASKS=8 SLURM_PROCID=0", "srun started 4 ranks"),
        ("SLURM_NTASKS=2 SLURM_PROCID=1", "srun started 2 ranks"),
        ("SLURM_NTASKS=2 SLURM_PROCID=0 SLURM_STEP_ID=0", "srun started 2 ranks"),
        ("PMI_SIZE=1 PMI_RANK=0", None),
        # A batch script, and a step of one task within it.
        ("SLURM_JOB_ID=7 SLURM_NTASKS=8 SLURM_PROCID=0", None),
        ("SLURM_STEP_NUM_TASKS=1 SLURM_NTASKS=8 SLURM_PROCID=0 SLURM_STEP_ID=2", None),
    ],
)
def test_several_ranks_that_cannot_be_joined_are_refused(variables, refusal):
    environment = os.environ | {"LD_PRELOAD": ""} | dict(pair.split("=") for pair in variables.split())
    result = subprocess.run([BIN / "rp-run", "-"], input=RANK, capture_output=True, text=True, env=environment)
    if refusal:
        assert result.returncode == 1 and refusal in result.stderr and not result.stdout
    else:
        assert result.stdout == "tensor<ui32> 0\n"


def test_a_library_that_is_not_open_mpi_is_named(tmp_path):
    (tmp_path / "libmpi.so.40").write_text("not a library" * 99)
    environment = os.environ | {"LD_PRELOAD": "", "LD_LIBRARY_PATH": str(tmp_path)}
    run = partial(subprocess.run, [BIN / "rp-run", "-"], input=RANK, capture_output=True, text=True)
    # Without a launcher, MPI is not loaded at all.
    assert run(env=environment).stdout == "tensor<ui32> 0\n"
    result = run(env=environment | {"OMPI_COMM_WORLD_SIZE": "2"})
    assert result.returncode == 1 and not result.stdout
    assert f"mpirun started 2 ranks, but rp cannot load Open MPI ({tmp_path}/libmpi.so.40: " in result.stderr


def test_ranks_that_only_pmix_announces_are_joined():
    command = [*MPIRUN, "-n", "2", "env", "-u", "OMPI_COMM_WORLD_SIZE", BIN / "rp-run", "-"]
    result = subprocess.run(command, input=RANK, capture_output=True, text=True, timeout=120)
    assert result.stdout == "rank 0:\ntensor<ui32> 0\nrank 1:\ntensor<ui32> 1\n"


def test_replicas_give_up_together_when_one_stalls(tmp_path):
    # Each rank counts up to its own input, and then all sum their counts in a loop.
    def loop(result, start, limit, step):
        return f"""{result} = stablehlo.while(%i = {start}) : tensor<f32> cond {{
          %less = stablehlo.compare LT, %i, {limit} : (tensor<f32>, tensor<f32>) -> tensor<i1>
          stablehlo.return %less : tensor<i1>
        }} do {{
          %step = {step}
          %next = stablehlo.add %i, %step : tensor<f32>
          stablehlo.return %next : tensor<f32>
        }}"""

    total = """"stablehlo.all_reduce"(%count) <{replica_groups = dense<> : tensor<0x0xi64>}> ({
      ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        %c = stablehlo.add %a, %b : tensor<f32>
        stablehlo.return %c : tensor<f32> }) : (tensor<f32>) -> tensor<f32>"""
    text = f"""func.func @main(%x: tensor<f32>) -> tensor<f32> {{
      %zero = stablehlo.constant dense<0.0> : tensor<f32>
      %many = stablehlo.constant dense<2000.0> : tensor<f32>
      {loop("%count", "%zero", "%x", "stablehlo.constant dense<1.0> : tensor<f32>")}
      {loop("%sum", "%zero", "%many", total)}
      return %sum : tensor<f32>
    }}"""
    for rank, limit in enumerate([24, 1000]):
        np.save(tmp_path / f"{rank}.npy", np.float32(limit))
    result = mpirun(2, "rp-sweep", "-", f"--input={tmp_path}/{{rank}}.npy", "--formats=bf16,f16", "--json=-", text=text)
    assert [(each["gave_up"], each["error"]) for each in json.loads(result.stdout)["results"]] == [
        (True, None),
        (False, 0),
    ]
