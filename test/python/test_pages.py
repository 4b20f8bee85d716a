"""The reports' pages, in a browser."""

import shutil

import jax
import jax.numpy as jnp
import pytest
from playwright.sync_api import sync_playwright

import rp_mlir as rp
from tools import normal

MARKUP = "<img src=x onerror=alert(1)>&amp"
X, W = normal(8, 16), normal(16, 16) / 4


@pytest.fixture
def show(tmp_path):
    """Opens a report, which must ask for nothing, say nothing and fit the window."""
    messages, requests, path = [], [], tmp_path / "report.html"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
        page.on("console", lambda message: messages.append(message.text))
        page.on("pageerror", messages.append)
        page.on("request", lambda request: requests.append(request.url))

        def open_page(report):
            path.write_text(report.html)
            page.goto(path.as_uri())
            assert page.locator("img, script").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
            return page

        yield open_page
    assert messages == [] and set(requests) == {path.as_uri()}


def test_long_names_leave_the_histograms_in_view(show):
    def model(x):
        with jax.named_scope("encoder.block.0.layer.0.SelfAttention.relative_attention_bias" * 2):
            return jnp.exp(x)

    page = show(rp.explain(model, normal(8, 8), round="f16"))
    assert page.locator(".wide svg").count() > 0
    assert page.evaluate("[...document.querySelectorAll('.wide')].every(x => x.scrollWidth <= x.clientWidth)")


def named(w, x):
    for name in (MARKUP, "plain"):
        with jax.named_scope(name):
            x = jnp.exp(x @ w) * 3
    return x


def test_users_names_stay_text(show):
    def metric(outputs, _):
        return jnp.log(outputs).mean()

    metric.__name__ = MARKUP
    options = {"batches": [X, -X], "metric": metric, "weight_argnums": 0, "sensitivity": "mxfp4"}
    page = show(rp.sweep(named, W, recipes={MARKUP: "fp8"}, choices={MARKUP + "2": "w8a8"}, search=0.5, **options))
    assert f"{MARKUP} against bits" in page.inner_text("body") and MARKUP in page.inner_text(".tree")
    page = show(rp.explain(named, W * 20, X, round="f16"))
    assert f"exponential in {MARKUP}" in page.inner_text("body")


def test_a_search_shows_a_grid_of_blocks(show):
    def model(w, x):
        for block in range(3):
            for kind in ("attention.out", f"{MARKUP}.up"):
                with jax.named_scope(f"h.{block}.{kind}"):
                    x = jnp.tanh(x @ w)
        return x

    options = {"metric": ["kl", "sqnr"], "choices": ["w4a16", "w8a8"], "search": 1e-3, "weight_argnums": 0}
    report = rp.sweep(model, W, batches=[X, -X], **options)
    page = show(report)
    assert page.locator(".choices .module").all_inner_texts() == ["attention", MARKUP]
    cells = [text.split() for text in page.locator(".choices td").all_inner_texts()]
    assert cells == [[x["choice"] or "none", f"{x['sensitivity']:.1e}"] for x in report.data["search"]["layers"]]
    assert page.evaluate("[...document.querySelectorAll('.wide')].every(x => x.scrollWidth <= x.clientWidth)")


def test_five_thousand_sites_open_layer_by_layer(show):
    lines = [
        f'%{i + 1} = rp.{("negate", "sine")[i % 2]} %{i} : tensor<8xf32> loc("block{i // 100}.part{i // 10 % 10}/op")'
        for i in range(5000)
    ]
    text = "func.func @main(%0: tensor<8xf32>) -> tensor<8xf32> {\n" + "\n".join(lines)
    report = rp.sweep(text + "\nreturn %5000 : tensor<8xf32>\n}", X[0, :8], formats=["mxfp8_e4m3"], round_at="all")
    page = show(report)
    assert len(report.data["sites"]) > 5000 and len(report.html) < 4e6
    assert page.evaluate("document.documentElement.scrollHeight") < 3000
    assert page.locator(".tree .row:visible").count() < 60
    page.get_by_text("block7 100 sites").click()
    page.get_by_text("block7.part3 10 sites").click()
    assert page.locator(".tree div.row:visible").count() == 1 + 10


def test_four_metrics_fit_and_each_verdict_has_a_color(show):
    def model(w, x):
        return x @ w

    options = {"batches": [X, -X], "metric": ["kl", "top1", "sqnr", lambda y, _: y.std()], "weight_argnums": 0}
    options["recipes"] = {name: {"weights": f"{name}+scale=row"} for name in ("int8", "int5", "int2")}
    # A tolerance at the middle recipe's own value lies inside its interval.
    tolerance = rp.sweep(model, W, **options).data["results"][1]["metric"]
    page = show(rp.sweep(model, W, tolerance=tolerance, **options))
    assert page.evaluate("[...document.querySelectorAll('.wide')].every(x => x.scrollWidth <= x.clientWidth)")
    chart = page.locator(".charts > div").first
    legend = chart.locator(".legend span")
    assert [text.split()[-1] for text in legend.all_inner_texts()] == ["within", "inconclusive", "beyond"]
    colors = legend.evaluate_all("all => all.map(x => getComputedStyle(x).color)")
    assert chart.locator("circle").evaluate_all("all => all.map(x => getComputedStyle(x).stroke)") == colors
    assert len(set(colors)) == 3
