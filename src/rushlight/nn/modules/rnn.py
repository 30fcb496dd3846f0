"""Recurrent layers and their cells."""

from __future__ import annotations

import math
import warnings
import weakref
from numbers import Real
from typing import Any

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.engine.formulas.cells import CELLS
from rushlight.engine.ops.layers import recurrent
from rushlight.engine.transforms import autocast
from rushlight.nn import init
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.nn.utils.rnn import PackedSequence

_ELMAN = {"tanh": "RNN_TANH", "relu": "RNN_RELU"}
_CELL_OPS = {"GRU": "gru_cell", "RNN_TANH": "rnn_tanh_cell", "RNN_RELU": "rnn_relu_cell"}


def _draw_parameters(module: RNNBase | RNNCellBase) -> None:
    bound = 1 / math.sqrt(module.hidden_size) if module.hidden_size > 0 else 0
    for parameter in module.parameters():
        init.uniform_(parameter, -bound, bound)


def _as_precise_as(model: Tensor, given: Tensor) -> Tensor:
    """Under autocast an earlier layer may give half precision; recurrences keep their own."""
    dtype = model._spec.dtype
    if given._spec.dtype is dtype or not rushlight.is_autocast_enabled(given.device.type):
        return given
    return given.to(dtype)


def _described(module: RNNBase | RNNCellBase, **defaults: Any) -> str:
    own = vars(module)
    unusual = [
        f"{name}={own[name]}" for name, usual in defaults.items() if own.get(name, usual) != usual
    ]
    return ", ".join([str(module.input_size), str(module.hidden_size), *unusual])


class RNNBase(Module):
    """The parameters and the checks that RNN, LSTM and GRU share."""

    _takes_shortcuts = False  # TorchRL reads every name in `vars(LSTM)` from the class

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.mode, self.input_size, self.hidden_size = mode, input_size, hidden_size
        self.num_layers, self.bias, self.batch_first = num_layers, bias, batch_first
        self.dropout, self.bidirectional, self.proj_size = float(dropout), bidirectional, proj_size
        self._check_settings(dropout)
        self._flat_weight_refs: list[Any] = []
        self._flat_weights_names: list[str] = []
        self._all_weights: list[list[str]] = []
        suffixes = ("", "_reverse") if bidirectional else ("",)
        gates, width = CELLS[mode].gates * hidden_size, proj_size or hidden_size
        for layer in range(num_layers):
            features = width * len(suffixes) if layer else input_size
            shapes: dict[str, Any] = {"weight_ih": (gates, features), "weight_hh": (gates, width)}
            if bias:
                shapes |= {"bias_ih": gates, "bias_hh": gates}
            if proj_size:
                shapes["weight_hr"] = proj_size, hidden_size
            for suffix in suffixes:
                names = [f"{role}_l{layer}{suffix}" for role in shapes]
                for name, shape in zip(names, shapes.values(), strict=True):
                    setattr(
                        self, name, Parameter(rushlight.empty(shape, device=device, dtype=dtype))
                    )
                self._flat_weights_names += names
                self._all_weights.append(names)
        self._init_flat_weights()
        self.reset_parameters()

    def _check_settings(self, dropout: Any) -> None:
        name = type(self).__name__
        if isinstance(dropout, bool) or not isinstance(dropout, Real) or not 0 <= self.dropout <= 1:
            raise ValueError(f"{name}: dropout must be a number from 0 to 1, but is {dropout!r}")
        kinds = {"bias": bool, "batch_first": bool, "input_size": int, "hidden_size": int}
        for setting, kind in kinds.items():
            if not isinstance(value := getattr(self, setting), kind):
                raise TypeError(
                    f"{name}: {setting} must be {kind.__name__}, not {type(value).__name__}"
                )
        for setting in ("input_size", "hidden_size", "num_layers"):
            if (value := getattr(self, setting)) <= 0:
                raise ValueError(f"{name}: {setting} must be positive, but is {value}")
        if not 0 <= self.proj_size < self.hidden_size:
            raise ValueError(
                f"{name}: proj_size must be from 0 to {self.hidden_size - 1}, but is {self.proj_size}"
            )
        if self.proj_size and self.mode != "LSTM":
            raise ValueError(f"{name}: only an LSTM has a proj_size")
        if self.mode not in CELLS:
            raise ValueError(f"{name}: the mode must be one of {list(CELLS)}, not {self.mode!r}")
        if dropout and self.num_layers == 1:
            message = (
                f"{name}: dropout={dropout} does nothing with one layer, as it acts between layers"
            )
            warnings.warn(message, stacklevel=4)

    def _init_flat_weights(self) -> None:
        """PyTorch needs these lists in a pickle. `forward` reads the attributes themselves."""
        weights = [getattr(self, name, None) for name in self._flat_weights_names]
        self._flat_weights = weights
        self._flat_weight_refs = [None if each is None else weakref.ref(each) for each in weights]

    def flatten_parameters(self) -> None:
        """Kernels take the weights wherever they lie, so none has to move."""
        self._init_flat_weights()

    def __getstate__(self) -> dict[str, Any]:
        self._init_flat_weights()
        state = super().__getstate__()
        del state["_flat_weight_refs"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"proj_size": 0} | state)
        self._init_flat_weights()

    @property
    def all_weights(self) -> list[list[Parameter]]:
        """The parameters of each direction of each layer."""
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    def reset_parameters(self) -> None:
        """Draw every parameter uniformly from ±1/√hidden_size."""
        _draw_parameters(self)

    def extra_repr(self) -> str:
        return _described(
            self,
            proj_size=0,
            num_layers=1,
            bias=True,
            batch_first=False,
            dropout=0,
            bidirectional=False,
        )

    def check_input(self, input: Tensor, batch_sizes: Tensor | None) -> None:
        """Raise unless this is a batch, or a packed sequence's data, that the layer can take."""
        spec, weight, name = input._spec, self.weight_ih_l0._spec, type(self).__name__
        if spec.dtype is not weight.dtype:
            raise ValueError(
                f"{name}: the input is {spec}, but the weights are {weight.dtype.name}"
            )
        ndim = 3 if batch_sizes is None else 2
        if spec.ndim != ndim or spec.shape[-1] != self.input_size:
            raise RuntimeError(
                f"{name}: expected {ndim} dimensions, the last of size {self.input_size}, but got {spec}"
            )

    def get_expected_hidden_size(
        self, input: Tensor, batch_sizes: Tensor | None
    ) -> tuple[int, int, int]:
        """The shape of the state that goes with this input."""
        batch = (
            input._spec.shape[not self.batch_first] if batch_sizes is None else int(batch_sizes[0])
        )
        return len(self._all_weights), batch, self.proj_size or self.hidden_size

    def check_hidden_size(
        self,
        hx: Tensor,
        expected_hidden_size: tuple[int, int, int],
        msg: str = "expected a state of shape {}, but got {}",
    ) -> None:
        """Raise unless the state has this shape."""
        if hx._spec.shape != expected_hidden_size:
            raise RuntimeError(
                f"{type(self).__name__}: {msg.format(list(expected_hidden_size), list(hx.shape))}"
            )

    def check_forward_args(self, input: Tensor, hidden: Any, batch_sizes: Tensor | None) -> None:
        """Raise unless the input and the state fit the layer and each other."""
        self.check_input(input, batch_sizes)
        shapes = self._state_shapes(input, batch_sizes)
        for state, shape in zip(self._listed(hidden), shapes, strict=True):
            self.check_hidden_size(state, shape)

    def permute_hidden(self, hx: Any, permutation: Tensor | None) -> Any:
        """The state with its batch in another order."""
        if permutation is None:
            return hx
        return self._joined([each.index_select(1, permutation) for each in self._listed(hx)])

    def _state_shapes(
        self, input: Tensor, batch_sizes: Tensor | None
    ) -> list[tuple[int, int, int]]:
        shape = self.get_expected_hidden_size(input, batch_sizes)
        return [shape, (*shape[:2], self.hidden_size)] if self.mode == "LSTM" else [shape]

    def _listed(self, hx: Any) -> list[Tensor]:
        return [*recurrent.state_and_memory("LSTM", hx)] if self.mode == "LSTM" else [hx]

    def _joined(self, states: list[Tensor]) -> Any:
        return tuple(states) if self.mode == "LSTM" else states[0]

    def _through_layers(
        self, data: Tensor, counts: tuple[int, ...], hx: Any, is_packed: bool = False
    ) -> tuple[Tensor, Any]:
        """`data` has its steps first."""
        weights = self.all_weights
        # PyTorch's autocast lowers only the calls that it gives to oneDNN.
        if (
            "cpu" in autocast.state.enabled
            and self.mode == "LSTM"
            and not (is_packed or self.proj_size)
        ):
            data, weights = autocast.cast((data, weights), "cpu", autocast.lower_dtype("cpu"))
        data, *finals = recurrent.through_layers(
            self.mode,
            counts,
            data,
            [_as_precise_as(data, each) for each in self._listed(hx)],
            weights,
            2 if self.bidirectional else 1,
            self.dropout if self.training else 0,
        )
        return data, self._joined(finals)

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        """The last layer's state at every step, and every layer's state after its last step."""
        is_packed = isinstance(input, PackedSequence)
        data, batch_sizes, order, original = input if is_packed else (input, None, None, None)
        if not is_packed and data.ndim != 3:
            return self._unbatched(data, hx)
        data = _as_precise_as(self.weight_ih_l0, data)
        if hx is None:
            self.check_input(data, batch_sizes)
            hx = self._joined(
                [data.new_zeros(shape) for shape in self._state_shapes(data, batch_sizes)]
            )
        else:
            self.check_forward_args(data, hx, batch_sizes)
            hx = self.permute_hidden(hx, order)
        if batch_sizes is not None:
            data, hx = self._through_layers(data, tuple(batch_sizes.tolist()), hx, True)
            return PackedSequence(data, batch_sizes, order, original), self.permute_hidden(
                hx, original
            )
        data = data.transpose(0, 1) if self.batch_first else data
        steps, batch, _ = data._spec.shape
        data, hx = self._through_layers(data, (batch,) * steps, hx)
        return data.transpose(0, 1) if self.batch_first else data, hx

    def _unbatched(self, input: Tensor, hx: Any) -> tuple[Tensor, Any]:
        name, dim = type(self).__name__, 0 if self.batch_first else 1
        if input.ndim != 2:
            raise ValueError(f"{name}: the input must have 2 or 3 dimensions, but is {input._spec}")
        if hx is not None:
            if any(each.ndim != 2 for each in self._listed(hx)):
                found = [each._spec for each in self._listed(hx)]
                raise RuntimeError(
                    f"{name}: the input {input._spec} has no batch, but the state is {found}"
                )
            hx = self._joined([each.unsqueeze(1) for each in self._listed(hx)])
        output, hx = RNNBase.forward(self, input.unsqueeze(dim), hx)
        return output.squeeze(dim), self._joined([each.squeeze(1) for each in self._listed(hx)])


class RNN(RNNBase):
    """Layers of `h = tanh(W_ih x + b_ih + W_hh h + b_hh)`, or the same with ReLU."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        if nonlinearity not in _ELMAN:
            raise ValueError(f"RNN: the nonlinearity is 'tanh' or 'relu', not {nonlinearity!r}")
        self.nonlinearity = nonlinearity
        super().__init__(_ELMAN[nonlinearity], input_size, hidden_size, num_layers, *args, **kwargs)


class LSTM(RNNBase):
    """Long short-term memory. Its `hx` is a pair: the state and the memory."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)

    def get_expected_cell_size(
        self, input: Tensor, batch_sizes: Tensor | None
    ) -> tuple[int, int, int]:
        """The shape of the memory that goes with this input."""
        return self._state_shapes(input, batch_sizes)[1]


class GRU(RNNBase):
    """Layers of gated recurrent units."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", *args, **kwargs)


class RNNCellBase(Module):
    """The parameters of one step of a recurrent layer."""

    weight_ih: Parameter
    weight_hh: Parameter
    bias_ih: Parameter | None
    bias_hh: Parameter | None

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        num_chunks: int,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias

        def parameter(*features: int) -> Parameter:
            shape = (num_chunks * hidden_size, *features)
            return Parameter(rushlight.empty(shape, device=device, dtype=dtype))

        self.weight_ih, self.weight_hh = parameter(input_size), parameter(hidden_size)
        for name in ("bias_ih", "bias_hh"):
            self.register_parameter(name, parameter() if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw every parameter uniformly from ±1/√hidden_size."""
        _draw_parameters(self)

    def extra_repr(self) -> str:
        return _described(self, bias=True, nonlinearity="tanh")

    def _step(self, kind: str, input: Tensor, h: Tensor | None, c: Tensor | None = None) -> Any:
        for each in (input, h, c):
            if each is not None and each._spec.ndim not in (1, 2):
                raise ValueError(
                    f"{type(self).__name__}: expected 1 or 2 dimensions, but got {each._spec}"
                )
        if input._spec.ndim == 1:
            batched: Any = (None if each is None else each.unsqueeze(0) for each in (input, h, c))
            return tuple(
                None if each is None else each.squeeze(0) for each in self._step(kind, *batched)
            )
        input = _as_precise_as(self.weight_ih, input)
        if h is None:
            h = input.new_zeros((input._spec.shape[0], self.hidden_size))
            c = h if kind == "LSTM" else None
        elif h._spec.dtype is not input._spec.dtype or (c is not None and c._spec is not h._spec):
            h, c = _as_precise_as(input, h), None if c is None else _as_precise_as(input, c)
        weights = self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh
        if kind == "LSTM":
            pair: Any = h, c
            return rushlight.lstm_cell(input, pair, *weights)
        return getattr(rushlight, _CELL_OPS[kind])(input, h, *weights), None


class RNNCell(RNNCellBase):
    """One step of an RNN."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        if self.nonlinearity not in _ELMAN:
            raise RuntimeError(
                f"RNNCell: the nonlinearity is 'tanh' or 'relu', not {self.nonlinearity!r}"
            )
        return self._step(_ELMAN[self.nonlinearity], input, hx)[0]


class LSTMCell(RNNCellBase):
    """One step of an LSTM. It takes and gives a pair: the state and the memory."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 4, device, dtype)

    def forward(self, input: Tensor, hx: Any = None) -> tuple[Tensor, Tensor]:
        h, c = (None, None) if hx is None else recurrent.state_and_memory("LSTMCell", hx)
        return self._step("LSTM", input, h, c)


class GRUCell(RNNCellBase):
    """One step of a GRU."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 3, device, dtype)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step("GRU", input, hx)[0]
