"""The generated reference describes every op, and its examples are true."""

import re

import pytest

import rp_mlir as rp
from tools import BIN, ROOT, assert_same, tool
from upstream import run_upstream


def sections(page):
    parts = re.split(r"^### `(l?rp\.\w+)`.*$", (ROOT / "docs/reference" / page).read_text(), flags=re.M)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def examples(text):
    return re.findall(r"^```mlir\n(.*?)^```", text, flags=re.M | re.S)


OPS = sections("rp.md")
CLAIM = re.compile(r"// (%\w+) = (dense<.*>) : (tensor<.*>)")


def as_function(example):
    """It checks each value that a comment gives, and returns them."""
    claims = CLAIM.findall(example)
    values, types = (", ".join(claim[part] for claim in claims) for part in (0, 2))
    checked = CLAIM.sub(
        r"\1_wanted = rp.constant \2 : \3\nrp.custom_call @check.expect_almost_eq(\1, \1_wanted) : (\3, \3) -> ()",
        example,
    )
    end = f"return {values} : {types}" if claims else "return"
    return [f"func.func @main() -> ({types}) {{\n{body}{end}\n}}" for body in (checked, example)]


def declared(dialect):
    header = (BIN.parent / f"generated/rp/Dialect/{dialect.upper()}/{dialect.upper()}Ops.h.inc").read_text()
    return set(re.findall(rf'StringLiteral\("({dialect}\.\w+)"\)', header))


def test_the_reference_has_every_op():
    assert declared("rp") == set(OPS)


@pytest.mark.parametrize("dialect", ["rp", "lrp"])
def test_every_op_has_a_test_of_its_syntax(dialect):
    files = (path.read_text() for path in (ROOT / "test/Dialect" / dialect.upper()).glob("*.mlir"))
    tested = set(re.findall(rf"\b{dialect}\.\w+", "".join(text for text in files if "round-trip" in text)))
    assert declared(dialect) == tested


@pytest.mark.parametrize("name", OPS)
def test_an_op_is_described_and_its_example_holds(name):
    section = re.sub(r"Syntax:\n\n```\n.*?```", "", OPS[name], flags=re.S)
    assert re.match(r"\s*_.*_\s+[A-Za-z0-9`]", section) and not re.match(r"\s*_.*_\s+```", section)
    example = examples(section)[0]
    assert re.search(rf"{name}\b", example)
    checked, plain = as_function(example)
    results = rp.compile(checked).run([])
    if not re.search("all_|replica_id|custom_call", name):
        for got, wanted in zip(run_upstream(plain, [], results), results, strict=True):
            assert_same(got, wanted)


def test_an_example_that_is_wrong_would_fail():
    with pytest.raises(rp.Error, match="check failed"):
        rp.compile(as_function(examples(OPS["rp.sine"])[0].replace("0.8415", "0.85"))[0]).run([])


def test_the_other_examples_parse():
    assert all(examples(section) for section in sections("lrp.md").values())
    for example in examples((ROOT / "docs/reference/lrp.md").read_text()):
        tool("rp-opt", text=example)
    rp.compile(as_function(examples((ROOT / "docs/reference/rp.md").read_text())[-1])[0]).run([])
