"""A study's figures on programs that loop, draw random bits or give infinities."""

import json
import os
import signal
import subprocess
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import rp_mlir as rp
from tools import BIN, normal, relative_error, save_inputs

X = normal(12, 40)


def results(function, *arguments, **options):
    return {result["format"]: result for result in rp.sweep(function, *arguments, **options).data["results"]}


def layers(x):
    return lax.fori_loop(0, 2, lambda _, h: jnp.tanh(h @ x.T @ x / 99), x * 1.1).sum(1)


@pytest.mark.parametrize("accumulate", [None, "bf16+stochastic"])
@pytest.mark.parametrize("form", [lambda lowered: lowered.as_text(), lambda lowered: lowered.compile().as_text()])
def test_each_run_is_the_first_call_at_that_seed(accumulate, form):
    text, options = form(jax.jit(layers).lower(X)), {"accumulate": accumulate, "seed": 9}
    reference = np.float64(rp.compile(text, **options)(X))
    for name, result in results(
        text, X, formats=["f16+stochastic", "e5m4", "bf16+stochastic", "mxint8"], **options
    ).items():
        assert result["error"] == pytest.approx(relative_error(rp.compile(text, round=name, **options)(X), reference))


def test_a_search_that_misses_warns():
    with pytest.warns(UserWarning, match="found no program") as caught:
        report = rp.sweep(jnp.tanh, X, formats=["f8E5M2"], search=1e-4)
    assert caught[0].filename == __file__
    assert "found no program" in report.text and "found no program" in report.html


def test_a_mask_that_the_reference_has_too_is_no_error():
    def masked(x, fill):
        return lax.select(x > 0, x, fill)

    fill = np.full_like(X, -np.inf)
    got = results(masked, X, fill, formats=["f32", "bf16", "f8E4M3FN"])
    assert got["f32"]["error"] == 0 == got["f32"]["max_abs_error"]
    assert got["bf16"]["error"] == pytest.approx(relative_error(rp.round(X, "bf16")[X > 0], X[X > 0]))
    # This one makes NaN of an infinity.
    assert got["f8E4M3FN"]["error"] is None
    with pytest.raises(rp.Error, match=r"with no rounding at all, result\.0 has an infinity"):
        results(masked, X, -fill)


@pytest.mark.parametrize("shape", [(4, 3), (2, 2, 3), (1, 4, 1, 3)])
def test_top1_agreement_of_any_rank(shape):
    # In bf16 the last row's best two tie, and the first of them wins.
    logits = np.float32([[1, 2, 3], [3, 2, 1], [1, 3, 2], [0, 256, 256.5]]).reshape(shape)
    assert results(lambda x: (x.sum(), x), logits, formats=["bf16"])["bf16"]["top1_agreement"] == 0.75


def count_up(x):
    return lax.while_loop(lambda i: i < 1000, lambda i: i + 1, x)


@pytest.mark.parametrize("function", [count_up, lambda x: lax.fori_loop(0, 3, lambda _, y: count_up(y) - 1000, x) + 1])
def test_a_sweep_gives_up_on_a_loop_that_stalls(function):
    report = rp.sweep(function, np.float32(0), formats=["bf16", "mxfp4", "f16"], sensitivity="bf16", search=0.01)
    assert [(result["error"], result["gave_up"]) for result in report.data["results"]] == [
        (None, True),
        (None, True),
        (0, False),
    ]
    assert report.data["sensitivity"][0]["gave_up"] and report.data["search"]["error"] == 0
    assert "gave up on bf16, mxfp4, site" in report.text and "gave up on bf16" in report.html


def test_one_ctrl_c_ends_a_sweep_whose_reference_never_ends(tmp_path):
    (tmp_path / "p.mlir").write_text(jax.jit(count_up).lower(np.float32(0)).as_text())
    command = [BIN / "rp-sweep", tmp_path / "p.mlir", *save_inputs(tmp_path, [np.float32(-np.inf)]), "--json=-"]
    environment = os.environ | {"LD_PRELOAD": ""}
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment)
    while process.poll() is None and not catches_interrupts(process):
        time.sleep(0.02)
    process.send_signal(signal.SIGINT)
    report = json.loads(process.communicate(timeout=60)[0])
    assert process.returncode == 1 and report["interrupted"] and report["results"] == []


def catches_interrupts(process):
    with open(f"/proc/{process.pid}/status") as status:
        return any(line.startswith("SigCgt") and int(line.split()[1], 16) >> (signal.SIGINT - 1) & 1 for line in status)
