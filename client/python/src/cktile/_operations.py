"""The operations, each of which queues a request. Client's methods are these, waited for."""

from __future__ import annotations

import ctypes
import functools
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _attention, _c, _host, _indexing, _rows
from ._connection import Connection, Handle
from ._future import Future
from ._quantized import Quantized
from ._tensor import Tensor
from ._types import BLOCK, Activation, Format, Gate, Rule, Type, of_product, parse, parse_format
from ._view import Shape, View, as_shape, broadcast

if TYPE_CHECKING:
    from ._operator import Operator

Pair = int | Sequence[int]
_Argument = _host.Argument
_lengths = functools.lru_cache(1024)(_c.int64s)


@functools.lru_cache(1024)
def product_shape(a: Shape, b: Shape) -> Shape:
    if not a or not b:
        raise ValueError("matmul takes no scalars")
    if a[-1] != b[-2 if len(b) > 1 else 0]:
        raise ValueError(f"matmul: the inner lengths of {a} and {b} differ")
    batch = broadcast("matmul's batch", a[:-2], b[:-2]) if len(a) > 2 or len(b) > 2 else ()
    return (*batch, *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def _pair(name: str, value: Pair, least: int) -> Shape:
    pair = as_shape(value)
    if len(pair) not in (1, 2) or min(pair) < least:
        raise ValueError(f"{name} must be one or two integers of at least {least}, not {value}")
    return (pair * 2)[:2]


def _unsigned(name: str, value: int) -> int:
    if not 0 <= operator.index(value) < 2**64:
        raise ValueError(f"{name} must be from 0 to 2**64 - 1, not {value}")
    return operator.index(value)


class Operations:
    def __init__(self, client: Operator) -> None:
        self._client = client
        self._connection: Connection = client._connection
        self._library = self._connection.library

    def matmul(
        self,
        a: Any,
        b: Any,
        out: Any = None,
        *,
        dtype: Any = None,
        alpha: float = 1.0,
        c: Any = None,
        beta: float = 1.0,
        bias: Any = None,
        scale_a: Any = None,
        scale_b: Any = None,
        activation: Activation | None = None,
        ids: Any = None,
        gate: Gate | None = None,
        gate_limit: float | None = None,
        up_offset: float = 0.0,
        allow_tf32: bool = False,
        kernel: str | None = None,
        deadline: float | None = None,
    ) -> Future[Any]:
        """activation(alpha * scale_a * scale_b * (a @ b) + beta * c + bias), shaped as in NumPy.

        With `ids` of [..., S], b is a stack of experts, [E, K, N], and the result is [..., S, N]. `a` is
        [..., S, K], or [..., K] where a token's row goes to all of its experts. A bad id gives zeros.

        With a `gate`, half of the columns are gates and the others up values, and the result is
        activation(min(gate, gate_limit)) * (clip(up, -gate_limit, gate_limit) + up_offset).
        """
        if gate_limit is not None and not gate_limit > 0:
            raise ValueError(f"gate_limit must be above 0, not {gate_limit}")
        a, b = self._argument(a), self._argument(b)
        terms = options = None
        bare = c is None and bias is None and scale_a is None and scale_b is None and activation is None
        bare = bare and ids is None and gate is None and gate_limit is None and up_offset == 0
        if bare and alpha == 1 and not allow_tf32 and kernel is None and deadline is None:
            kind, shape = of_product(a.type, b.type), product_shape(a.shape, b.shape)
        else:
            terms = self._terms(c=c, bias=bias, scale_a=scale_a, scale_b=scale_b)
            if ids is not None:
                terms["ids"] = _indexing.as_indices(self, ids)
            options = _gemm_options(terms, alpha, beta, activation, allow_tf32, deadline)
            options.kernel = _c.encode(kernel)
            options.gate = _c.choice("gate", gate, _c.GATES)
            options.gate_limit, options.up_offset = gate_limit or 0, up_offset
            kind = _product_type(a, b, options, terms.get("c"))
            shape = product_shape(a.shape, b.shape) if ids is None else (*terms["ids"].shape, *b.shape[-1:])
            if gate and shape:
                shape = (*shape[:-1], shape[-1] // 2)
        d = self._output(out, dtype, kind, shape, a, b)
        arguments = (a.operand, b.operand, d.operand, options)
        return self._write(self._library.cktile_gemm, arguments, (d,), d.value, terms)

    def grouped_matmul(
        self,
        a: Sequence[Any],
        b: Sequence[Any],
        out: Sequence[Any] | None = None,
        *,
        dtype: Any = None,
        alpha: float = 1.0,
        c: Sequence[Any] | None = None,
        beta: float = 1.0,
        bias: Sequence[Any] | None = None,
        scale_a: Sequence[Any] | None = None,
        scale_b: Sequence[Any] | None = None,
        activation: Activation | None = None,
        allow_tf32: bool = False,
        deadline: float | None = None,
    ) -> Future[list[Any]]:
        """matmul for each a[i] and b[i], in one request. Shapes may differ from one to the next, not types."""
        lists = {"b": b, "out": out, "c": c, "bias": bias, "scale_a": scale_a, "scale_b": scale_b}
        given = {name: each for name, each in lists.items() if each is not None}
        if len(a) == 0 or any(len(each) != len(a) for each in given.values()):
            raise ValueError(f"a and {', '.join(given)} must have one length, of at least 1")
        products, outputs, inputs = [], [], []
        for i in range(len(a)):
            terms = self._terms(**{name: each[i] for name, each in given.items() if name not in ("b", "out")})
            x, y = self._argument(a[i]), self._argument(b[i])
            options = _gemm_options(terms, alpha, beta, activation, allow_tf32, deadline)
            kind = _product_type(x, y, options, terms.get("c"))
            shape = product_shape(x.shape, y.shape)
            outputs.append(self._output(None if out is None else out[i], dtype, kind, shape, x, y))
            inputs.append({"a": x, "b": y, "d": outputs[-1], **terms})
            products.append(
                _c.Product(**{name: ctypes.pointer(it.operand) for name, it in inputs[-1].items()})
            )
        options.c = options.bias = options.scale_a = options.scale_b = None
        arguments = [(_c.Product * len(products))(*products), len(products), options]
        values = [each.value for each in outputs]
        return self._write(self._library.cktile_gemm_grouped, arguments, outputs, values, inputs)

    def conv2d(
        self,
        x: Any,
        w: Any,
        out: Any = None,
        *,
        stride: Pair = 1,
        padding: Pair = 0,
        dilation: Pair = 1,
        groups: int = 1,
        dtype: Any = None,
        alpha: float = 1.0,
        c: Any = None,
        beta: float = 1.0,
        bias: Any = None,
        scale_b: Any = None,
        activation: Activation | None = None,
        allow_tf32: bool = False,
        deadline: float | None = None,
    ) -> Future[Any]:
        """x is [N, H, W, C], w is [K, Y, X, C / groups] and the result [N, Ho, Wo, K]. Pairs are H, W.

        The other terms are matmul's: `c` is broadcast to the result, and `bias` and `scale_b` run over K.
        """
        if not 1 <= operator.index(groups) < 2**63:
            raise ValueError(f"groups must be at least 1, not {groups}")
        x, w = self._argument(x), self._argument(w)
        if len(x.shape) != 4 or len(w.shape) != 4:
            raise ValueError(f"conv2d takes [N, H, W, C] and [K, Y, X, C], not {x.shape} and {w.shape}")
        steps, pads, gaps = (
            _pair("stride", stride, 1),
            _pair("padding", padding, 0),
            _pair("dilation", dilation, 1),
        )
        room = [x.shape[1 + i] + 2 * pads[i] - gaps[i] * (w.shape[1 + i] - 1) for i in (0, 1)]
        if min(room) < 1:
            raise ValueError(f"conv2d: the filter {w.shape} is larger than the padded image {x.shape}")
        shape = (x.shape[0], *((room[i] - 1) // steps[i] + 1 for i in (0, 1)), w.shape[0])

        terms = self._terms(c=c, bias=bias, scale_b=scale_b)
        gemm = _gemm_options(terms, alpha, beta, activation, allow_tf32, deadline)
        options = _c.Conv2dOptions(
            gemm=ctypes.pointer(gemm), stride=_c.int64s(steps), dilation=_c.int64s(gaps), groups=groups
        )
        options.pad_before = options.pad_after = _c.int64s(pads)
        kind = _product_type(x, w, gemm, terms.get("c"))
        y = self._output(out, dtype, kind, shape, x, w)
        return self._start(self._library.cktile_conv2d, [x, w], y, options, keep=terms)

    attention = _attention.attention

    map = _rows.map
    reduce = _rows.reduce
    norm = _rows.norm
    softmax = _rows.softmax

    gather = _indexing.gather
    scatter = _indexing.scatter
    top_k = _indexing.top_k
    search = _indexing.search

    def quantize(
        self,
        x: Any,
        format: Format,
        out: Any = None,
        *,
        rule: Rule | None = None,
        importance: Any = None,
        scale: float | None = None,
        seed: int | None = None,
        first_index: int = 0,
        measure: bool = False,
        deadline: float | None = None,
    ) -> Future[Any]:
        """To FP4, in blocks along the last axis: a Quantized, or a Tensor if x is one.

        `scale` supplies the tensor scale. A `seed` makes the rounding stochastic, and `first_index` tells
        where x starts in a larger tensor. With `measure`, the future's report has the squared error.
        `importance` is float32, broadcast to x, and weights each element's squared error in rule "best".
        """
        terms = self._terms(importance=importance)
        options = _c.ConvertOptions(
            call=_c.call_options(deadline),
            rule=_c.choice("rule", rule, _c.RULES),
            scale=scale or 0,
            measure=bool(measure),
            stochastic=seed is not None,
            seed=_unsigned("seed", seed or 0),
            first_index=_unsigned("first_index", first_index),
            **{name: ctypes.pointer(term.operand) for name, term in terms.items()},
        )
        if scale is not None and not options.scale > 0:
            raise ValueError(f"scale must be a float32 above 0, not {scale}")
        x, kind = self._argument(x), parse_format(format)
        target = self._output(out, format, kind, x.shape, x)
        return self._start(self._library.cktile_convert, [x], target, options, keep=terms)

    def dequantize(self, x: Any, dtype: Any = None, out: Any = None) -> Future[Any]:
        """To float32 unless told otherwise: an array, or a Tensor if x is one."""
        x = self._argument(x)
        if x.type not in BLOCK:
            raise TypeError(f"dequantize takes an FP4 tensor, not {x.type.name}")
        return self._transfer(x, self._output(out, dtype, Type.f32, x.shape, x))

    def copy(self, source: Any, out: Any) -> Future[Any]:
        """Between any two arrays or tensors of one shape. Within one type it keeps the bits."""
        return self._transfer(self._argument(source), self._argument(out, output=True))

    def put(self, x: Any, dtype: Any = None) -> Future[Tensor]:
        """Makes a resident tensor of x, converted on the way if a type or an FP4 format is given."""
        source = self._argument(x)
        kind = source.type if dtype is None else parse(dtype)
        if kind in BLOCK and kind == source.type:
            return self._move_blocks(x, self._create(kind, x._whole.shape, x._tensor_scale_count))
        return self._transfer(source, self._argument(self._create(kind, source.shape)))

    def get(self, x: Tensor) -> Future[Any]:
        """Downloads a resident tensor bit for bit, as a NumPy array or a Quantized."""
        if not isinstance(x, Tensor):
            raise TypeError(f"get takes a resident tensor, not {type(x).__name__}")
        if x._type in BLOCK:
            return self._move_blocks(x, Quantized._empty(x._type, x._whole.shape, x._tensor_scale_count))
        return self.copy(x, _host.empty(None, x._type, x.shape))

    def _largest(self, x: Any) -> Future[None]:
        operand = self._argument(x).operand
        function = self._library.cktile_convert
        return self._connection.start(function, self._connection.pointer, operand, None, None, value=None)

    def _argument(self, value: Any, output: bool = False) -> _Argument:
        if type(value) is np.ndarray:
            return _host.of_numpy(value, value, output)
        if not isinstance(value, Tensor):
            return _host.argument(value, output)
        if value._handle.connection is not self._connection:
            raise ValueError("the tensor belongs to another client: name it there, and open it here")
        operand = value._passed
        if operand is None:
            operand = value._passed = value._operand()
        return _host.new_tuple(_Argument, (value, operand, value._type, value._layout.shape))

    def _terms(self, **values: Any) -> dict[str, _Argument]:
        return {
            name: self._argument(float(value) if isinstance(value, int) else value)
            for name, value in values.items()
            if value is not None
        }

    def _output(self, out: Any, dtype: Any, default: Type, shape: Shape, *inputs: _Argument) -> _Argument:
        """A new one is resident if all inputs are, a PyTorch tensor if any is, and otherwise NumPy's."""
        kind = default if dtype is None else parse(dtype)
        if out is None:
            resident, like = True, None
            for each in inputs:
                if type(each.value) is np.ndarray:
                    resident = False
                elif not isinstance(each.value, Tensor):
                    resident, like = False, each.value if _host.is_torch(each.value) else like
            out = self._create(kind, shape) if resident else _host.empty(like, kind, shape)
        output = self._argument(out, True)
        if dtype is not None and output.type != kind:
            raise TypeError(f"out is {output.type.name}, not {kind.name}")
        return output

    def _create(self, kind: Type, shape: Shape, scale_count: int = 1) -> Tensor:
        connection, handle = self._connection, Handle(self._connection)
        options = _c.TensorOptions(tensor_scale_count=scale_count) if scale_count > 1 else None
        arguments = (connection.pointer, kind, len(shape), _lengths(shape), options, handle.pointer)
        handle.created = connection.start(self._library.cktile_tensor_create, *arguments, value=None)
        return Tensor(self._client, handle, kind, shape, scale_count)

    def _transfer(self, source: _Argument, target: _Argument) -> Future[Any]:
        function = self._library.cktile_copy if source.type == target.type else self._library.cktile_convert
        return self._start(function, [source], target, None)

    def _move_blocks(self, source: View, target: View) -> Future[Any]:
        """A view of FP4 may cut through blocks, so the whole tensor moves and is then viewed alike."""
        future = self.copy(source._through(source._whole), target)
        future._value = target._through(source._layout)
        return future

    def _start(
        self, function: Any, inputs: list[_Argument], output: _Argument, options: object, keep: object = None
    ) -> Future[Any]:
        operands = [each.operand for each in (*inputs, output)]
        return self._write(function, [*operands, options], [output], output.value, keep)

    def _write(
        self,
        function: Any,
        arguments: Sequence[object],
        outputs: Sequence[_Argument],
        value: Any,
        keep: object,
    ) -> Future[Any]:
        connection, cause = self._connection, note_writes(outputs)
        return connection.submit(function, (connection.pointer, *arguments), value, keep, cause)


def note_writes(outputs: Sequence[_Argument]) -> Future[Any] | None:
    """Returns the request that made one of them, whose failure would explain that of the write."""
    cause = None
    for output in outputs:
        value = output.value
        if type(value) is np.ndarray:
            continue
        if isinstance(value, Tensor):
            cause = cause or value._handle.created
            value._handle.writes += 1
        else:
            _host.note_write(value)
    return cause


def _gemm_options(
    terms: dict[str, _Argument],
    alpha: float,
    beta: float,
    activation: Activation | None,
    allow_tf32: bool,
    deadline: float | None,
) -> _c.GemmOptions:
    return _c.GemmOptions(
        call=_c.call_options(deadline),
        alpha=None if alpha == 1 else ctypes.pointer(ctypes.c_double(alpha)),
        beta=beta if "c" in terms else 0,
        activation=_c.choice("activation", activation, _c.ACTIVATIONS),
        allow_tf32=bool(allow_tf32),
        **{name: ctypes.pointer(term.operand) for name, term in terms.items()},
    )


def _product_type(a: _Argument, b: _Argument, options: _c.GemmOptions, c: _Argument | None) -> Type:
    """Integer sums that are scaled or shifted are finished in float32."""
    kind = of_product(a.type, b.type)
    finished = options.alpha or options.bias or options.scale_a or options.scale_b or options.activation
    finished = finished or options.ids or options.gate
    adds_floats = options.beta != 0 and (options.beta != 1 or c is None or c.type != Type.i32)
    return Type.f32 if kind == Type.i32 and (finished or adds_floats) else kind
