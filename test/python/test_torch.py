"""PyTorch modules, functions and exported programs on rp, against eager mode."""

import collections
import copy
import dataclasses
import json
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import rp_mlir as rp
from rp_mlir._torch.capture import Capture
from tools import tool
from torch_models import FP8, Applies, r, same


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(16), nn.Linear(16, 32), nn.Linear(32, 16)

    def forward(self, x, scale=1.0):
        return self.down(functional.gelu(self.up(self.norm(x)))) * scale


LINE = Block.forward.__code__.co_firstlineno + 1


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)


@pytest.fixture
def x():
    return torch.randn(2, 5, 16)


@pytest.fixture
def block():
    return Block()


def test_each_kind_of_model(block, x):
    wanted = block(x, scale=2.0)
    exported = torch.export.export(block, (x,), {"scale": 2.0})
    for model in (block, block.forward, lambda x, scale: block(x, scale), exported, exported.run_decompositions()):
        assert_close(rp.jit(model)(x, scale=2.0), wanted)
    assert_close(rp.jit(lambda module, x: module(x, 2.0))(block, x), wanted)
    with torch.inference_mode():
        assert_close(rp.jit(block)(x.clone(), 2.0), wanted)


def test_an_exported_program_keeps_its_own_terms(block, x):
    dynamic = torch.export.export(block, (x,), dynamic_shapes=({1: torch.export.Dim("length")},))
    assert_close(rp.jit(dynamic)(x[:, :3]), block(x[:, :3]))
    with pytest.raises(rp.Error, match="was exported for"):
        rp.jit(dynamic)(x, x)
    with pytest.raises(Exception, match="Guard failed"):
        rp.jit(dynamic)(x[:1])


def test_each_calls_arguments_pick_the_framework(x):
    last = rp.jit(lambda x, number: x[number] * 2)
    with pytest.raises(IndexError):
        last(x, 2)
    assert isinstance(last(jnp.asarray(x), 1), jnp.ndarray) and last(x, 1).equal(x[1] * 2)
    with pytest.raises(rp.Error, match="both PyTorch's tensors and JAX's arrays"):
        last(x, jnp.asarray(1))
    with pytest.raises(RuntimeError, match="must have same reduction dim"):
        rp.jit(lambda x: torch.mm(x[0], x[0]))(x)


def test_jax_is_not_needed():
    script = "import sys; sys.modules['jax'] = None; import torch, rp_mlir as rp; x = torch.ones(2); "
    script += "assert rp.jit(torch.neg)(x)[0] == -1"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=rp.__path__[0] + "/..")


def test_structures_come_and_go(x):
    Pair = collections.namedtuple("Pair", "first second")

    @dataclasses.dataclass
    class State:
        seen: list
        total: torch.Tensor

    def step(batch, state):
        state.seen.append(batch["x"] * 2)
        state.total = state.total + 1
        return Pair({"same": batch["x"], "name": batch["name"]}, (state, None, 3))

    state, jitted = State([], torch.zeros(())), rp.jit(step)
    for count in (1, 2):
        result = jitted({"x": x, "name": "n"}, state=state)
        assert type(result) is Pair and result.first["name"] == "n" and result.second[1:] == (None, 3)
        assert result.second[0] is state and len(state.seen) == state.total == count
    same([result.first["same"], state.seen[1]], [x, x * 2])


def test_it_follows_the_model_and_traces_only_when_it_must(block, x, monkeypatch):
    traces, record = [], Capture.record
    monkeypatch.setattr(Capture, "record", lambda *given: (traces.append(1), record(*given)))
    jitted = rp.jit(block)

    def check(count, x=x):
        assert_close(jitted(x), block(x))
        assert len(traces) == count

    check(1)
    with torch.no_grad():
        block.up.weight.mul_(2)
    block.down.bias.data = torch.ones(16)
    check(1)
    block.down.weight = nn.Parameter(torch.randn(16, 32) / 8)
    check(2)
    block.norm.eps = 0.5
    check(3)
    block.norm = nn.Identity()
    check(4)
    # A range is traced with numbers and with symbols.
    check(6, x[:1])
    check(6, x[:2])
    block.double()
    check(7, x.double())


def test_weights_are_read_where_they_lie(tmp_path):
    model = nn.Sequential(nn.Conv2d(8, 64, 3), nn.Flatten(), nn.Linear(256, 512)).to(memory_format=torch.channels_last)
    # As in a file that is mapped at an odd offset.
    odd = torch.frombuffer(bytearray(1 + 4 * 512 * 256), dtype=torch.float32, offset=1).view(512, 256)
    model[2].weight.data = odd.copy_(model[2].weight.detach())
    x, jitted = torch.randn(3, 8, 4, 4), rp.jit(model)
    assert_close(jitted(x), model(x))
    with torch.profiler.profile(profile_memory=True) as profile:
        jitted(x)
    assert sum(max(event.self_cpu_memory_usage, 0) for event in profile.events()) < model[0].weight.nbytes
    assert rp.export(model, x, path=tmp_path).program.stat().st_size < 5000


def test_blocks_of_an_argument_ignore_its_layout():
    x = (torch.randn(40, 64) * torch.logspace(-3, 3, 64)).T
    same(rp.jit(torch.neg, round="mxfp4", round_at="inputs")(x), -rp.round(x.contiguous(), "mxfp4"))


def test_changes_in_place_and_strides(x):
    def change(x, y):
        x[:, 1::2].mul_(2)
        x[x > 1] = 1
        y.diagonal().add_(1)
        return x.transpose(0, 2) + 1

    mine, theirs = [x.clone(), torch.eye(4)[1:]], [x.clone(), torch.eye(4)[1:]]
    assert_close([rp.jit(change)(*mine), mine], [change(*theirs), theirs], check_stride=True)


def test_tensors_that_a_model_assigns(x):
    class Remembers(nn.Module):
        def __init__(self):
            super().__init__()
            self.total, self.count, self.last = nn.Buffer(torch.zeros(16)), torch.zeros(()), None

        def forward(self, x):
            self.total = self.total + x[0, 0]
            self.count += 1
            self.last = x if self.last is None else self.last * self.count
            return self.total + self.last

    mine, theirs = Remembers(), Remembers()
    jitted = rp.jit(mine)
    for _ in range(3):
        same([jitted(x), mine.count, mine.state_dict()], [theirs(x), theirs.count, theirs.state_dict()])


class Reverses(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, gradient: -gradient)


def hooked(x):
    y = x.clone()
    y.register_hook(torch.neg)
    return y


@pytest.mark.parametrize("function", [lambda x: Reverses.apply(x), hooked])
def test_a_custom_gradient_is_never_dropped(x, function):
    y = rp.jit(function)(x.requires_grad_())
    same(y, x)
    y.sum().backward()
    assert (x.grad == -1).all()


def test_a_gradient_that_cannot_be_followed_is_refused(x):
    class Dithers(Reverses):
        forward = staticmethod(lambda context, x: x + torch.rand_like(x))

    with pytest.raises(rp.Error, match="cannot follow Dithers, which draws random numbers"):
        (rp.jit(lambda x: Dithers.apply(x))(x.requires_grad_()) + x).sum().backward()


def test_weight_norm(x):
    layer = nn.utils.parametrizations.weight_norm(nn.Linear(16, 3))
    assert_close(*(torch.autograd.grad(f(x).sin().sum(), [*layer.parameters()]) for f in (rp.jit(layer), layer)))


def test_a_branch_can_fail_only_if_it_is_taken():
    def pick(x, i):
        return torch.cond(i.max() < 3, lambda x, i: x[i], lambda x, i: x[:1] - 1, (x, i))

    jitted = rp.jit(pick)
    assert [jitted(torch.arange(3.0), torch.tensor([i])).item() for i in (2, 7)] == [2, -1]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_narrow_op_rounds_once(dtype):
    x, w = torch.randn(64, 256).to(dtype), torch.randn(256, 256).to(dtype)
    exactly = [lambda x, w: x * 0.3 + 0.3, lambda x, w: x.add(w[0], alpha=0.3) / 0.7, lambda x, w: x**3 % 0.3]
    nearly = [
        lambda x, w: x.softmax(-1),
        lambda x, w: functional.layer_norm(x, (256,), w[0], w[1]),
        lambda x, w: functional.rms_norm(x, (256,), w[0]),
        lambda x, w: functional.gelu(x, approximate="tanh"),
        lambda x, w: functional.silu(x),
        lambda x, w: functional.linear(x, w, w[0]),
        lambda x, w: functional.conv1d(x[None], w[:64, :192].reshape(64, 64, 3), w[0, :64]),
        lambda x, w: w.mean(0),
    ]

    def every(x, w):
        return [function(x, w) for function in exactly + nearly]

    shares = [(got != wanted).float().mean() for got, wanted in zip(rp.jit(every)(x, w), every(x, w), strict=True)]
    # The order of a sum in f32 moves a few results across a tie. A second rounding would move a quarter.
    assert max(shares[: len(exactly)]) == 0 and max(shares) < 0.01


def test_autocast(block, x):
    jitted = rp.jit(block)
    plain = jitted(x)
    with torch.autocast("cpu"):
        got, wanted = jitted(x), block(x)
    assert plain.dtype == torch.float32 and (got != wanted).float().mean() < 0.02
    assert_close(*(torch.autograd.grad(y.sum(), block.up.weight) for y in (got, wanted)), rtol=0.02, atol=0.002)


@pytest.mark.parametrize("has_gradients", [False, True])
def test_results_are_rounded_and_not_insides(block, x, has_gradients):
    def whole(x):
        y = block(x, 0.3)
        return functional.scaled_dot_product_attention(y[None], y[None], x[None]), functional.rms_norm(
            y, (16,)
        ).softmax(1)

    def linear(layer, x):
        return r(functional.linear(x, r(layer.weight), r(layer.bias)))

    y = r(linear(block.down, r(functional.gelu(linear(block.up, r(block.norm(r(x))))))) * 0.3)
    wanted = r(functional.scaled_dot_product_attention(y[None], y[None], r(x)[None]))
    with torch.set_grad_enabled(has_gradients):
        same(rp.jit(whole, round=FP8)(x), (wanted, r(r(functional.rms_norm(y, (16,))).softmax(1))))


def test_other_sites_and_options(block, x):
    def linear(layer, x, rounded):
        return functional.linear(rounded(x), rounded(layer.weight), layer.bias)

    def by_hand(rounded):
        return linear(block.down, functional.gelu(linear(block.up, block.norm(x), rounded)), rounded)

    assert_close(rp.jit(block, round=FP8, round_at="contractions")(x), by_hand(r))
    assert_close(rp.jit(block, precision_model="tpu")(x), by_hand(lambda x: x.bfloat16().float()))
    assert_close(
        rp.jit(block, round=FP8, round_at="loc:^norm/")(x), block.down(functional.gelu(block.up(r(block.norm(x)))))
    )
    same(rp.jit(nn.Identity(), round=FP8)(x), r(x))
    with pytest.raises(rp.Error, match="matches no float value"):
        rp.jit(block, round=FP8, round_at="loc:nothing")(x)


@pytest.mark.parametrize("is_exported", [False, True])
def test_reports_name_modules_and_lines(block, x, is_exported):
    model = nn.Sequential(collections.OrderedDict({"é b": block}))
    report = rp.sweep(torch.export.export(model, (x,)) if is_exported else model, x, formats=["bf16"], sensitivity=FP8)
    sources = {site["name"].removeprefix("é b"): site["source"] for site in report.data["sensitivity"]}
    for name in (".norm/layer_norm", ".up/linear", "/gelu", ".down/linear", "/mul"):
        assert sources[name] == f"{__file__}:{LINE}"
    assert ".up.weight" in sources and len(sources) == 12 and "up/linear" in report.html


def test_a_sweep_takes_keywords_and_leaves_the_model_alone(block, x):
    (result,) = rp.sweep(block, x=x, scale=3.0, formats=[FP8]).data["results"]
    wanted = block(x, 3.0)
    assert result["error"] == pytest.approx(
        ((rp.jit(block, round=FP8)(x, 3.0) - wanted).norm() / wanted.norm()).item(), 1e-4
    )
    with pytest.raises(TypeError, match="unknown option 'round_on'"):
        rp.sweep(block, x, round_on="all")
    norm = nn.BatchNorm1d(5)
    rp.sweep(lambda x: norm(x).sin().sum().backward(), x, formats=[FP8])
    assert norm.num_batches_tracked == 0 and norm.weight.grad is None


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: torch.special.airy_ai(x), r"aten\.special_airy_ai\.default is not supported, in the module '1'"),
        (lambda x: torch.linalg.eigvals(x[0, :, :5]), "linalg_eig.* is not supported, in the module '1'"),
        (lambda x: x[x > 0], "a shape depends on a tensor's values.*in the module '1'"),
        (lambda x: x if x.sum() > 0 else -x, "depends on a tensor's values.*rp.jit runs it"),
    ],
)
def test_a_refusal_names_the_op_and_its_place(x, function, message):
    with pytest.raises(rp.Error, match=f"test_torch.py:{function.__code__.co_firstlineno}: .*{message}"):
        rp.sweep(nn.Sequential(nn.ReLU(), Applies(function)), x)


def test_bad_tensors_are_errors(block, x, tmp_path):
    model = nn.Sequential(nn.Embedding(4, 2))
    for attempt in (rp.jit(model), lambda x: rp.sweep(model, x), lambda x: rp.export(model, x, path=tmp_path)):
        with pytest.raises(IndexError, match=r"embedding: an index is out of range .* size 4, in the module '0'"):
            attempt(torch.tensor([0, 4]))
    assert not list(tmp_path.iterdir())
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        rp.jit(lambda x: 1 // x)(torch.tensor([0]))
    with pytest.raises(rp.Error, match=r"x must be a dense tensor on the CPU, but is torch.strided on meta"):
        rp.jit(block)(x.to("meta"))


def test_five_steps_of_sgd():
    layers = [nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Dropout(0.2)]
    layers += [nn.Conv2d(8, 8, 3, stride=2, groups=2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)]
    theirs, images, labels = nn.Sequential(*layers), torch.randn(16, 3, 12, 12), torch.randint(4, (16,))
    mine = copy.deepcopy(theirs)

    def train(model, function):
        torch.manual_seed(1)
        optimizer, losses = torch.optim.SGD(model.parameters(), 0.1), []
        for _ in range(5):
            optimizer.zero_grad()
            losses.append(functional.cross_entropy(function(images), labels))
            losses[-1].backward()
            optimizer.step()
        return losses, model.state_dict()

    assert_close(train(mine, rp.jit(mine)), train(theirs, theirs), rtol=0, atol=1e-5)


@pytest.mark.parametrize("sites", ["contractions", "all"])
def test_the_backward_pass_is_rounded_too(sites):
    layer, x, gradient = nn.Linear(16, 8, bias=False), torch.randn(5, 16, requires_grad=True), torch.randn(5, 8)
    rp.jit(layer, round=FP8, round_at=sites)(x).backward(gradient)
    last = r if sites == "all" else torch.clone
    assert_close([x.grad, layer.weight.grad], [last(r(gradient) @ r(layer.weight)), last(r(gradient).T @ r(x))])


def test_gradients_reach_what_a_function_closes_over(x):
    hidden = {"weight": nn.Parameter(torch.randn(16))}
    rp.jit(lambda x: (x * hidden["weight"]).sum())(x).backward()
    assert_close(hidden["weight"].grad, x.sum((0, 1)))


def test_pieces_of_any_shape(block, x):
    def model(x):
        y = block(x)
        return y[y[..., 0] > 0].exp() if y.argmax() >= 0 else y

    compiled = rp.jit(model, round=FP8, round_at="loc:down/")
    for length in (5, 4, 3):
        y = r(block(x[:, :length]))
        assert_close(compiled(x[:, :length]), y[y[..., 0] > 0].exp())


def test_an_argument_may_have_a_weights_name(tmp_path):
    class Scale(nn.Linear):
        def forward(self, weight):
            return weight - self.weight

    model, x = Scale(3, 3), torch.randn(3, 3)
    program, arrays = rp.export(model, x, path=tmp_path)
    tool("rp-run", program, f"--input={arrays}", f"--output={tmp_path}/y.npy")
    same(torch.from_numpy(np.load(tmp_path / "y.npy")), model(x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_tools_run_an_export(block, x, tmp_path, dtype):
    block, x = block.to(dtype), x.to(dtype)
    program, arrays = rp.export(block, x, scale=2.0, path=tmp_path / "new folder")
    tool("rp-run", program, f"--input={arrays}", f"--output={tmp_path}/y.npy", f"--round={FP8}")
    got = torch.from_numpy(np.load(tmp_path / "y.npy").view(np.uint8)).view(dtype)
    same(got, rp.jit(block, round=FP8)(x, scale=2.0))
    tool("rp-sweep", program, f"--input={arrays}", f"--formats={FP8}", f"--json={tmp_path}/study.json")
    study = json.loads((tmp_path / "study.json").read_text())
    assert study["sites"] == rp.sweep(block, x, scale=2.0, formats=[FP8]).data["sites"]


def test_an_export_leaves_the_precision_model_to_the_tools(tmp_path):
    model, x = nn.Linear(8, 8, bias=False), torch.randn(8, 8)
    program, arrays = rp.export(model, x, path=tmp_path)
    tool("rp-run", program, f"--input={arrays}", f"--output={tmp_path}/y.npy", "--precision-model=tpu")
    # A TPU rounds the operands of a dot without a tag to bf16.
    wanted = x.bfloat16().float() @ model.weight.detach().bfloat16().float().T
    assert_close(torch.from_numpy(np.load(tmp_path / "y.npy")), wanted)
    assert "rp.imported" in program.read_text() and "rp.imported" not in tool("rp-opt", program).stdout


@pytest.mark.parametrize("has_gradients", [False, True])
def test_a_call_whose_compilation_was_interrupted_can_be_repeated(monkeypatch, has_gradients):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    jitted, x = rp.jit(lambda x: x * 2), torch.ones(3, requires_grad=has_gradients)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("rp_mlir._torch.compiled_graph.CompiledProgram", interrupt)
        jitted(x)
    assert jitted(x).tolist() == [2, 2, 2]
