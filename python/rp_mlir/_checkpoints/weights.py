"""A weight that stays as a checkpoint stores it, and the stand-in through which a layer's own code uses it."""

import dataclasses
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch.nn import functional

from .._native import Error
from .._torch.quantization import on_rp, with_identity_gradient
from .._torch.steps import replace
from .._torch.stored import Label, StoredTensors
from .inputs import InputRule
from .tensors import Encoded

_PRODUCTS = (torch.matmul, torch.mm, torch.Tensor.matmul, torch.Tensor.mm, torch.Tensor.__matmul__)


class Weight(NamedTuple):
    """A matrix with a row for each output or token, and all that a checkpoint says about it."""

    values: Encoded
    # A name for people, such as "int4" or "q4_k".
    format: str
    inputs: InputRule | None = None
    # Column i of `values` is column `order[i]` of the original matrix.
    order: torch.Tensor | None = None
    # The scales as the file has them, by the last part of their names. A runtime may compute with others.
    file_scales: Mapping[str, torch.Tensor] = {}
    # The factor that the file applies to the whole matrix, if it has one: the only scale, or NVFP4's second one.
    global_scale: float | None = None
    # The modules that the runtime fuses into one layer, this one included. It is empty for a layer that runs alone.
    fused: tuple[str, ...] = ()
    # The rule for inputs as the file has it, if the runtime replaces that by one which the fused layers share.
    file_inputs: InputRule | None = None


def _in_original_order(x: torch.Tensor, order: torch.Tensor | None) -> torch.Tensor:
    return x if order is None else x.index_select(-1, order.argsort())


@on_rp
def _linear(
    x: torch.Tensor, values: Encoded, inputs: InputRule | None, order: torch.Tensor | None, bias: torch.Tensor | None
) -> torch.Tensor:
    rows = x.reshape(-1, x.shape[-1])
    rows = rows if order is None else rows.index_select(1, order)
    rows = with_identity_gradient(inputs.apply, rows) if inputs and rows.shape[0] > 0 else rows
    return torch.ops.rp.linear(rows, values.decode(x.dtype), bias, bool(inputs)).view(*x.shape[:-1], values.shape[0])


@on_rp
def _embedding(tokens: torch.Tensor, values: Encoded, order: torch.Tensor | None, dtype: torch.dtype) -> torch.Tensor:
    # A widened table would be stored if a tied head read it too.
    table = values.data if values.scales is None else values.decode(dtype)
    return _in_original_order(torch.embedding(table, tokens).to(dtype), order)


class StoredWeight(StoredTensors):
    """Holds a `Weight`'s tensors as buffers. It is the child `stored` of each layer that uses the weight."""

    def __init__(self, weight: Weight, dtype: torch.dtype) -> None:
        super().__init__(dtype)
        self.contents = weight
        self.is_quantized = weight.values.scales is not None
        of_inputs = {f"input_{name}": x for name, x in weight.inputs._asdict().items()} if weight.inputs else {}
        for name, x in {**dict(weight.values.named_tensors()), **of_inputs, "order": weight.order}.items():
            if isinstance(x, torch.Tensor):
                self.register_buffer(name, x)

    @property
    def nbytes(self) -> int:
        return sum(x.nbytes for x in self.buffers())

    def dequantize(self, dtype: torch.dtype | None = None) -> torch.Tensor:
        """Returns the weight as floats, with a row for each output or token."""
        return _in_original_order(self.contents.values.decode(dtype or self.dtype), self.contents.order)

    def extra_repr(self) -> str:
        inputs = self.contents.inputs
        return self.contents.format + (f", inputs={inputs.format}" if inputs else "")


def _changes_in_place(name: str) -> bool:
    return name.endswith("_") and not name.endswith("__") and name != "requires_grad_"


def _operator(function: Callable[[Any, Any], Any], is_reflected: bool = False) -> Callable[["WeightProxy", Any], Any]:
    return lambda x, y: function(y, x.decoded()) if is_reflected else function(x.decoded(), y)


@dataclasses.dataclass(frozen=True, eq=False)
class WeightProxy:
    """Is a layer's `weight`, so that the layer keeps its class and its code.

    A product with it runs as the quantized layer does, and a lookup decodes only its rows. Any other use gets the
    decoded tensor.
    """

    stored: StoredWeight
    layer: str
    is_transposed: bool
    # An empty tensor of the dtype to which the layer's code has converted the weight, if it has.
    converted: torch.Tensor | None = None

    device, requires_grad, ndim = torch.device("cpu"), False, 2

    @property
    def like(self) -> torch.Tensor:
        return self.stored.like if self.converted is None else self.converted

    @property
    def dtype(self) -> torch.dtype:
        return self.like.dtype

    @property
    def shape(self) -> torch.Size:
        return torch.Size(self.stored.contents.values.shape[:: -1 if self.is_transposed else 1])

    def size(self, dim: int | None = None) -> torch.Size | int:
        return self.shape if dim is None else self.shape[dim]

    def to(self, *arguments: Any, **keywords: Any) -> "WeightProxy":
        return dataclasses.replace(self, converted=self.like.to(*arguments, **keywords))

    def float(self) -> "WeightProxy":
        return self.to(torch.float32)

    def t(self) -> "WeightProxy":
        return dataclasses.replace(self, is_transposed=not self.is_transposed)

    type, T = to, property(t)

    def decoded(self) -> torch.Tensor:
        values = self.stored.dequantize(self.dtype)
        return values.T if self.is_transposed else values

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(torch.Tensor, name):
            raise AttributeError(name)
        if _changes_in_place(name):
            return self.refuse_change
        return getattr(self.decoded(), name)

    def refuse_change(self, *arguments: object, **keywords: object) -> NoReturn:
        raise Error(f"the weight of {self.layer} is kept as its checkpoint stores it, and cannot be changed")

    __setitem__ = __iadd__ = __isub__ = __imul__ = __itruediv__ = refuse_change
    __getitem__, __add__, __sub__ = _operator(operator.getitem), _operator(operator.add), _operator(operator.sub)
    __mul__, __truediv__, __rmul__ = _operator(operator.mul), _operator(operator.truediv), _operator(operator.mul, True)

    def __matmul__(self, x: torch.Tensor) -> torch.Tensor:
        return x @ self.t() if x.ndim == 1 else (x.mT @ self.t()).mT

    def apply_linear(self, x: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        weight = self.stored.contents
        if x.shape[-1] != weight.values.shape[1]:
            raise Error(f"{self.layer} takes {weight.values.shape[1]} features, but its input is {list(x.shape)}")
        return _linear(x, weight.values, weight.inputs, weight.order, bias)

    def look_up(self, tokens: torch.Tensor) -> torch.Tensor:
        return _embedding(tokens, self.stored.contents.values, self.stored.contents.order, self.dtype)

    @classmethod
    def __torch_function__(cls, function: Any, kinds: object, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        keywords = kwargs or {}
        if _changes_in_place(function.__name__) and isinstance(first := (*args, *keywords.values())[0], cls):
            first.refuse_change()
        match function, *args:
            case functional.linear, x, WeightProxy(is_transposed=False) as weight, *bias:
                return weight.apply_linear(x, bias[0] if bias else keywords.get("bias"))
            case torch.addmm, bias, x, WeightProxy(is_transposed=True) as weight if not keywords:
                return weight.apply_linear(x, bias)
            case _, torch.Tensor() as x, WeightProxy(is_transposed=True) as weight if function in _PRODUCTS:
                return weight.apply_linear(x, None)
            case functional.embedding, x, WeightProxy() as weight, *_ if keywords.get("max_norm") is None:
                return weight.look_up(x)
            case torch.embedding, WeightProxy() as weight, x, *_:
                return weight.look_up(x)
        return function(*replace(tuple(args), cls, cls.decoded), **replace(keywords, cls, cls.decoded))


def install(layer: torch.nn.Module, name: str, stored: StoredWeight, is_transposed: bool = False) -> None:
    """Replaces the weight of the layer with this name."""
    del layer.weight
    layer.stored = stored
    layer.weight = WeightProxy(stored, Label(name), is_transposed)


def stored_weights(model: torch.nn.Module) -> dict[str, StoredWeight]:
    """Returns the quantized weights by the names of their layers."""
    found = ((name, getattr(layer, "stored", None)) for name, layer in model.named_modules())
    return {name: stored for name, stored in found if isinstance(stored, StoredWeight) and stored.is_quantized}
