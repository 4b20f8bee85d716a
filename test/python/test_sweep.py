import json
import os
import pty
import re
import shutil
import signal
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from playwright.sync_api import sync_playwright

from tools import BIN, normal, relative_error, run, run_jax, save_inputs, tool

X, W = normal(64, 48), normal(48, 10, seed=1)


def fails_by_range(x):
    return (x * 1e7) * 1e-7


def fails_by_mantissa(x):
    return (x + 100) - 100


def fails_at_one_op(x, w):
    hidden = jnp.tanh(x) * 1.5
    shifted = hidden + 512  # planted
    return (shifted - 512) @ w


def layers(x, w):
    return jax.nn.softmax(lax.fori_loop(0, 3, lambda _, h: jnp.tanh(h) + x, x) @ w)


def command(folder, function, *inputs):
    path = folder / "model.mlir"
    path.write_text(jax.jit(function).lower(*inputs).as_text(debug_info=True))
    return [path, *save_inputs(folder, inputs), f"--json={folder}/out.json"]


def sweep(folder, function, *inputs, flags=()):
    tool("rp-sweep", *command(folder, function, *inputs), *flags)
    return json.loads((folder / "out.json").read_text())


def source_line(site):
    path, number = site["source"].rsplit(":", 1)
    with open(path) as file:
        return file.readlines()[int(number) - 1]


def test_a_program_that_fails_by_range(tmp_path):
    report = sweep(tmp_path, fails_by_range, X, flags=["--sensitivity=f16"])
    assert len(report["results"]) == 168
    assert (report["verdict"]["limit"], report["verdict"]["exponent_cliff"]) == ("range", 6)
    assert report["verdict"]["narrowest"].startswith("e6m")
    # The constant 1e7 and the product with it both overflow f16.
    assert [(s["op"], s["error"]) for s in report["sensitivity"][:2]] == [("constant", None), ("multiply", None)]
    product = report["sites"][report["sensitivity"][1]["site"]]
    scaled = abs(X * np.float32(1e7))
    assert (product["smallest"], product["largest"]) == (scaled.min(), scaled.max())
    assert (product["overflow"], product["vanish"]) == ((scaled > 65504).mean(), 0)


def test_a_program_that_fails_by_mantissa(tmp_path):
    report = sweep(tmp_path, fails_by_mantissa, X, flags=["--sensitivity=bf16"])
    # Near 100, the error is a unit of 2^(6 - m) over sqrt(12).
    assert (report["verdict"]["limit"], report["verdict"]["narrowest"]) == ("mantissa", "e4m11")
    assert report["sensitivity"][0]["op"] == "add"


def test_a_program_that_fails_at_one_op(tmp_path):
    report = sweep(tmp_path, fails_at_one_op, X, W, flags=["--sensitivity=bf16"])
    first, second = report["sensitivity"][:2]
    assert report["verdict"]["limit"] == "mantissa"
    assert "# planted" in source_line(first) and first["name"].endswith("/add")
    assert first["error"] > 100 * second["error"]


@pytest.mark.parametrize("flags", [[], ["--round-at=contractions", "--accumulate=f16", "--precision-model=tpu"]])
def test_each_cell_is_what_rp_run_gives(tmp_path, flags):
    grid = ["--exponent=2:5", "--mantissa=0:6", "--formats=bf16+stochastic,f8E4M3FN+up,mxfp4"]
    report = sweep(tmp_path, layers, X, W, flags=[*flags, *grid])
    (reference,) = run_jax(layers, X, W, flags=flags[1:])
    assert len(report["results"]) == 31
    for cell in report["results"]:
        (got,) = run_jax(layers, X, W, flags=[*flags, f"--round={cell['format']}"])
        assert cell["non_finite"] == (~np.isfinite(got)).sum()
        if cell["non_finite"]:
            assert cell["error"] is None
            continue
        assert cell["error"] == pytest.approx(relative_error(got.astype(float), reference.astype(float)), rel=1e-12)
        assert cell["max_abs_error"] == abs(got.astype(float) - reference).max()
        assert cell["top1_agreement"] == (got.argmax(1) == reference.argmax(1)).mean()


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("mantissa", ["0:4", "21:25"])
def test_a_grid_of_plain_formats_gives_the_same_cells_with_other_formats_or_without(tmp_path, dtype, mantissa):
    grid = ["--exponent=3:9", f"--mantissa={mantissa}"]
    with jax.enable_x64():
        alone, among_others = (
            sweep(tmp_path, layers, X.astype(dtype), W.astype(dtype), flags=[*grid, *others])["results"]
            for others in ([], ["--formats=f8E4M3FN+up"])
        )
    assert len(alone) == 35
    assert alone == among_others[:35]


def test_search_writes_a_cheaper_program_within_the_tolerance(tmp_path):
    report = sweep(tmp_path, fails_at_one_op, X, W, flags=["--search=0.02", f"--output={tmp_path}/mixed.mlir"])
    uniform = next(cell["bits"] for cell in report["results"] if cell["format"] == report["verdict"]["narrowest"])
    assert report["search"]["mean_bits"] < uniform - 3
    assert report["search"]["runs"] <= 10 * len(report["sites"])
    (got,) = run((tmp_path / "mixed.mlir").read_text(), [X, W])
    error = relative_error(got, run_jax(fails_at_one_op, X, W)[0])
    assert error == pytest.approx(report["search"]["error"], rel=1e-4) and error <= 0.02


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--exponent=8:2", "--exponent takes FIRST:LAST"),
        ("--formats=bf16,fp8", "unknown format 'fp8'"),
        ("--round-at=existing", "matches no float value"),
        ("--search=-1", "0 or more"),
        ("--html=/missing/out.html", "No such file"),
    ],
)
def test_bad_flags_are_refused(tmp_path, flag, message):
    result = tool("rp-sweep", *command(tmp_path, fails_by_range, X), flag, check=False)
    assert result.returncode == 1 and message in result.stderr


def on_a_terminal(arguments, environment=None, interrupt_at=None):
    main, side = pty.openpty()
    inherited = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    process = subprocess.Popen(
        [BIN / "rp-sweep", *arguments], stdout=side, stderr=side, env=inherited | (environment or {})
    )
    os.close(side)
    shown = b""
    try:
        while chunk := os.read(main, 4096):
            shown += chunk
            if interrupt_at and interrupt_at in shown:
                process.send_signal(signal.SIGINT)
                interrupt_at = None
    except OSError:  # The process has closed the terminal.
        os.close(main)
    return process.wait(), shown


def test_colour_and_progress_are_for_terminals(tmp_path):
    arguments = command(tmp_path, fails_by_range, X)
    _, shown = on_a_terminal(arguments)
    assert b";48;2;" in shown and b"] 100/168" in shown
    assert b";48;2;" not in on_a_terminal(arguments, {"NO_COLOR": "1"})[1]
    piped = tool("rp-sweep", *arguments)
    assert "\033" not in piped.stdout + piped.stderr and "Range is the limit" in piped.stdout


def test_ctrl_c_writes_the_results_so_far(tmp_path):
    # The terminal's buffer fills long before the last of these is run.
    many = "--formats=" + ",".join(["bf16"] * 9000)
    status, _ = on_a_terminal([*command(tmp_path, fails_by_range, X), many], interrupt_at=b"] 3/9000")
    report = json.loads((tmp_path / "out.json").read_text())
    assert status == 1 and report["interrupted"] and 3 <= len(report["results"]) < 9000


MARKUP = '<img src="x.png"> &amp; \\N"'


def with_markup(x, w):
    with jax.named_scope(MARKUP):
        return lax.reduce_precision(x, 5, 2) @ w


def test_the_report_opens_cleanly_in_chromium(tmp_path):
    report = tmp_path / "report.html"
    flags = ["--sensitivity=bf16", "--search=0.3", f"--output={tmp_path}/mixed.mlir", f"--html={report}"]
    sweep(tmp_path, with_markup, X, W, flags=flags)
    messages, requests = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
        page.on("console", lambda message: messages.append(message.text))
        page.on("pageerror", messages.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.as_uri())
        assert page.locator(".grid td").count() == 168 and page.locator("svg circle").count() == 24 + 7
        assert MARKUP in page.inner_text("body") and page.locator("img").count() == 0
    assert (messages, requests) == ([], [report.as_uri()])


def test_the_graph_shows_names_as_text():
    text = jax.jit(with_markup).lower(X, W).as_text(debug_info=True)
    flags = ["--import-stablehlo", "--precision-model=tpu", "--mlir-print-debuginfo"]
    graph = tool("rp-opt", "--rp-fuse", "--rp-graph", text=tool("rp-translate", *flags, text=text).stdout).stderr
    drawn = subprocess.run(["dot", "-Tjson"], input=graph, capture_output=True, text=True, check=True)
    objects = json.loads(drawn.stdout)["objects"]
    lines = [[step["text"] for step in item["_ldraw_"] if step["op"] == "T"] for item in objects]
    assert ["fusion"] in lines
    assert [shown[1] for shown, item in zip(lines, objects, strict=True) if item.get("fillcolor") == "darkred"] == [
        "e5m2"
    ]
    (dot,) = (shown for shown in lines if shown[0] == "dot_general")
    assert dot[1] == "DEFAULT, DEFAULT" and re.fullmatch(f".*/{re.escape(MARKUP)}/dot_general", dot[2])
