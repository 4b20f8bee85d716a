"""A PyTorch model's Python state, its side effects and its graph breaks, against eager mode."""

import copy
import functools
import os
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import rp_mlir as rp
from torch_models import FP8, Applies, mlp, r, same

GAIN, TABLE, LOCAL = 1.0, {"offset": 0}, threading.local()


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(3, 8)


class Settings(nn.Module):
    factor = 1.0

    def __init__(self):
        super().__init__()
        self.config = types.SimpleNamespace(rope={"scales": [1.0]})
        self.table, self.flag, self.skipped = np.ones(2), nn.Buffer(torch.zeros(())), set()

    offset = property(lambda self, table=TABLE: table["offset"])

    def forward(self, x):
        x = self.offset + x * self.config.rope["scales"][0] * float(self.table[1]) * self.factor * GAIN
        x = x + getattr(LOCAL, "shift", 0)
        return -x if self.flag > 0 or "sign" in self.skipped else x


CHANGES = {
    "nested config": lambda model, patch: model.config.rope["scales"].insert(0, 2.0),
    "array in place": lambda model, patch: model.table.fill(3),
    "class attribute": lambda model, patch: patch.setattr(Settings, "factor", 4.0),
    "global": lambda model, patch: patch.setitem(globals(), "GAIN", 5.0),
    "behind a property": lambda model, patch: patch.setitem(TABLE, "offset", 1),
    "thread's own": lambda model, patch: patch.setattr(LOCAL, "shift", 1, raising=False),
    "buffer that steers": lambda model, patch: model.flag.data.fill_(1),
    "set": lambda model, patch: model.skipped.add("sign"),
    "method": lambda model, patch: patch.setattr(Settings, "forward", lambda self, x: x + 1),
    "hook": lambda model, patch: model.register_forward_pre_hook(lambda _, given: given[0] * 6),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_seen(x, change, monkeypatch):
    model = Settings()
    jitted = rp.jit(model)
    same(jitted(x), x)
    CHANGES[change](model, monkeypatch)
    assert not model(x).equal(x)
    same(jitted(x), model(x))


def test_effects_happen_at_each_call_with_rounded_values(x, capsys):
    model, seen = mlp(), {}

    def hook(module, given, y):
        seen[len(seen)] = y
        print(len(seen))

    model[0].register_forward_hook(hook)
    jitted = rp.jit(model, round=FP8, round_at="loc:^0/")
    for scale in (1, 2):
        jitted(x * scale)
    assert capsys.readouterr().out == "1\n2\n" and {type(y) for y in seen.values()} == {torch.Tensor}
    same(seen, {i: r(model[0].forward(x * (i + 1))) for i in (0, 1)})


def test_state_that_forward_changes(x):
    class Observer(nn.Module):
        def __init__(self):
            super().__init__()
            self.steps, self.top = 0, None

        def forward(self, x):
            self.steps += 1
            self.top = max(self.top or 0, x.abs().max().item())
            return x * self.top + self.steps

    mine, theirs = Observer(), Observer()
    jitted = rp.jit(mine)
    for scale in (1, 3, 2):
        same([jitted(x * scale), mine.steps, mine.top], [theirs(x * scale), theirs.steps, theirs.top])


def test_a_study_and_a_failure_leave_no_trace_in_the_model(x):
    table = functools.cache(lambda: torch.arange(8.0))

    def forward(x):
        model.last = x * table()
        return model.last[:, int(model.column)]

    model = Applies(forward)
    model.column = 9
    with pytest.raises(IndexError):
        rp.jit(model)(x)
    assert not hasattr(model, "last") and type(table()) is torch.Tensor
    table.cache_clear()
    model.column = 1
    rp.sweep(model, x, formats=["bf16"])
    assert not hasattr(model, "last") and type(table()) is torch.Tensor
    same(table(), torch.arange(8.0))


def test_a_weight_is_not_taken_for_a_freed_temporary_that_was_changed_in_place(x):
    weights = nn.ParameterList(torch.randn(8) for _ in range(40))

    def model(x):
        for weight in weights:
            x = x + torch.ones(8).mul_(2) + weight
        return x

    [result] = rp.sweep(model, x, formats=["bf16"]).data["results"]
    assert len(result["outputs"]) == 1


def test_a_graph_break_keeps_names_and_rounds_everything(x):
    model = nn.Sequential(nn.Linear(8, 8), Applies(lambda y: y[y[:, 0] > y[:, 0].min().item()]), nn.Linear(8, 4))
    for given in (x, torch.cat([x, -x])):
        same(rp.jit(model, round=FP8, round_at="loc:^[02]/")(given), r(model[2](model[1](r(model[0](given))))))
    with pytest.raises(rp.Error, match="matches no float value"):
        rp.jit(model, recipe={"weights & in:3": FP8})(x)
    with pytest.raises(rp.Error, match="not a single program"):
        rp.sweep(model, x)
    with pytest.raises(rp.Error, match="cannot round NumPy's work"):
        rp.jit(lambda x: torch.from_numpy(np.tanh(x.numpy())), round=FP8)(x)


def test_views_share_their_memory_across_a_graph_break(x):
    def function(x):
        y = x * 2
        column, corner, row = y[:, 1], y.T[:2, 1:], x[1]
        y.add_(y.max().item())
        corner.mul_(column.min().item())
        return y + row, column + 1, corner

    same(rp.jit(function)(x), function(x))


def test_a_recurrent_layer_is_rounded(x):
    model = nn.LSTM(8, 4)
    rounded = copy.deepcopy(model)
    for weight in (rounded.weight_ih_l0, rounded.weight_hh_l0):
        weight.data = r(weight)
    assert_close(rp.jit(model, recipe={"weights": FP8})(x), rounded(x))


def test_a_modules_backward_hooks(x):
    model, seen = mlp(), []
    model[1].register_full_backward_hook(lambda _, of_inputs, of_outputs: (of_inputs[0] * 2,))
    model[2].register_full_backward_pre_hook(lambda _, of_outputs: seen.append(of_outputs[0]))
    gradients = [torch.autograd.grad(f(x).sin().sum(), [*model.parameters()]) for f in (rp.jit(model), model)]
    assert_close([gradients[0], seen[0]], [gradients[1], seen[1]])


def test_the_gradient_of_an_activation(x):
    model, kept = mlp(), []

    def keep(module, given, y):
        y.retain_grad()
        kept.append(y)

    model[0].register_forward_hook(keep)
    for function in (rp.jit(model), model):
        function(x).sin().sum().backward()
    assert_close(kept[0].grad, kept[1].grad)

    hidden, total = rp.jit(lambda x: (hidden := x * 2, hidden.sin().sum()))(x.requires_grad_())
    with pytest.raises(rp.Error, match="no gradient for a result that another result is computed from"):
        torch.autograd.grad(total + hidden.sum(), hidden, retain_graph=True)
    assert_close(torch.autograd.grad(total + hidden.sum(), x)[0], 2 * (2 * x).cos() + 2)


def test_the_state_that_a_custom_backward_pass_reads(x):
    settings = {}

    class Scales(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.clone())
        backward = staticmethod(lambda context, gradient: gradient * settings["scale"])

    jitted = rp.jit(lambda x: Scales.apply(x).sum())
    for settings["scale"] in (1, 2):
        assert (torch.autograd.grad(jitted(x.requires_grad_()), x)[0] == settings["scale"]).all()
    y, settings["scale"] = jitted(x), 3
    with pytest.raises(rp.Error, match="has changed since the forward pass"):
        y.backward()


def test_a_generator_of_ones_own(x):
    def sample(x, generator):
        noise = torch.randn(8, generator=generator) + torch.empty(8).uniform_(generator=generator)
        return x + noise, torch.multinomial(x.softmax(-1), 2, generator=generator)

    mine, theirs = (torch.Generator().manual_seed(1) for _ in range(2))
    jitted = rp.jit(lambda x: sample(x, mine), round="f32")
    same([jitted(x), jitted(x)], [sample(x, theirs), sample(x, theirs)])


def test_a_second_derivative_is_taken_within(x):
    def penalty(x):
        (gradient,) = torch.autograd.grad(x.sin().sum(), x, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), x)[0]

    assert_close(rp.jit(penalty)(x.requires_grad_()), penalty(x))
    (gradient,) = torch.autograd.grad(rp.jit(torch.sin)(x).sum(), x, create_graph=True)
    with pytest.raises(rp.Error, match="no second derivative"):
        gradient.sum().backward()


def test_threads_record_beside_eager_calls(x):
    model = mlp()
    jitted, start = rp.jit(model), threading.Barrier(4)

    def call(number):
        start.wait()
        return [(jitted if number else model)(x[:rows]) for rows in (2, 3)]

    with ThreadPoolExecutor(4) as pool:
        eager, *others = pool.map(call, range(4))
    assert_close(others, [eager] * 3)
    assert {type(each) for each in model.parameters()} == {nn.Parameter}


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_waits_for_another_threads_recording(x):
    is_inside, may_go_on = threading.Event(), threading.Event()

    def slow(x):
        is_inside.set()
        may_go_on.wait(0.3)
        return -x

    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(rp.jit(slow), x)
        is_inside.wait()
        if not (child := os.fork()):
            os._exit(int(not rp.jit(torch.abs)(x).equal(x.abs())))
        assert os.waitpid(child, 0)[1] == 0 and result.result().equal(-x)


@pytest.mark.parametrize("make", [lambda x: x.half(), lambda x: x.double()])
def test_mixed_types_are_refused_as_in_eager_mode(x, make):
    for function in (mlp(), lambda y: torch.conv1d(y[None], x[None]), lambda y: y @ x.T):
        for run in (function, rp.jit(function)):
            with pytest.raises(RuntimeError, match=r"(?i)type"):
                run(make(x))
