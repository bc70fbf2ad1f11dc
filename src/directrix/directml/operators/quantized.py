"""Quantization, and operators on quantized tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

from ...ir.dtypes import DType
from ...ir.graph import Tensor
from ...ir.scalar import Scalar
from ...ops import pooling, quantization
from ...ops.elementwise import elementwise
from ...ops.movement import with_rank
from ...ops.shapes import replaced
from .. import enums
from ..descs import OperatorDesc
from ..enums import TensorDataType as T
from ..fields import BYTES, FLOATS, UNSET, Bool, Count, Input, Inputs, Like, OptionalInput, Output, UInt, UInts
from ..tensors import element_bits
from .products import FilteringDesc, product_shape
from .windows import DilatedFields

_UP_TO_32_BITS = (*BYTES, T.INT16, T.UINT16, T.INT32, T.UINT32)
_LEVELS = (*_UP_TO_32_BITS, T.INT4, T.UINT4)

Scale = Annotated[Input, FLOATS]
Bytes = Annotated[Input, BYTES]
ByteOutput = Annotated[Output, BYTES]
SumOutput = Annotated[Output, (T.INT32,)]


def _requantized(desc: Any, x: Tensor, scale: Tensor, zero: Tensor | None, like: Tensor) -> Tensor:
    """By OutputScaleTensor and OutputZeroPointTensor. The type is inferred from the zero point, or else from `like`."""
    return quantization.quantize(x, scale, zero, desc.output_type(inferred=(zero or like).dtype))


def _require_parameters(desc: OperatorDesc, name: str, sizes: Sequence[Any]) -> None:
    for field in (f"{name}ScaleTensor", f"{name}ZeroPointTensor"):
        if hasattr(desc, field):
            desc.require_sizes(field, sizes, stretches=True)


class ElementWiseQuantizeLinearDesc(OperatorDesc, number=33):
    InputTensor: Annotated[Input, (*FLOATS, T.INT32)] = UNSET
    ScaleTensor: Scale = UNSET
    ZeroPointTensor: Annotated[OptionalInput, BYTES] = None
    OutputTensor: Annotated[Output, BYTES, Like("ZeroPointTensor")] = UNSET

    def meaning(self, x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
        self.require_sizes("ScaleTensor", x.shape)
        self.require_sizes("ZeroPointTensor", x.shape)
        return quantization.quantize(x, scale, zero, self.output_type(inferred=zero.dtype if zero else DType.UINT8))


class ElementWiseDequantizeLinearDesc(OperatorDesc, number=34):
    InputTensor: Annotated[Input, _UP_TO_32_BITS] = UNSET
    ScaleTensor: Input = UNSET
    ZeroPointTensor: Annotated[OptionalInput, Like("InputTensor")] = None
    OutputTensor: Output = UNSET

    def meaning(self, x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
        self.require_sizes("ScaleTensor", x.shape)
        self.require_sizes("ZeroPointTensor", x.shape)
        return quantization.dequantize(x, scale, zero)


class _InBlocks(OperatorDesc):
    InputTensor: Input = UNSET
    QuantizationType: enums.QuantizationType = UNSET
    QuantizationTensorCount: Count = UNSET
    QuantizationTensors: Annotated[Inputs, FLOATS + _LEVELS] = UNSET
    OutputTensor: Output = UNSET

    def parameters(self, x: Tensor, given: Sequence[Tensor], reals: Any, levels: Any) -> tuple[Tensor, Tensor | None]:
        """The scale and the zero point, stretched over `x`. `reals` and `levels` are the descs on the two sides."""
        self.require("QuantizationType", self.QuantizationType, "must be SCALE or SCALE_ZERO_POINT")
        self.require(
            "QuantizationTensorCount",
            len(given) == self.QuantizationType,
            f"must be {self.QuantizationType.value} for {self.QuantizationType.name}",
            len(given),
        )
        for at, (desc, side) in enumerate(zip(self.QuantizationTensors, (reals, levels), strict=False)):
            types = [side.data_type] if side else _LEVELS if at else FLOATS
            self.require_type(f"QuantizationTensors[{at}]", desc, types)
            divides = all(size % count == 0 for size, count in zip(x.shape, desc.sizes, strict=True))
            self.require(f"QuantizationTensors[{at}].Sizes", divides, f"must divide {list(x.shape)}", desc.sizes)
        scale, *zero = (quantization.in_blocks(parameter, x.shape) for parameter in given)
        return scale, zero[0] if zero else None


class QuantizeDesc(_InBlocks, number=173):
    OutputTensor: Annotated[Output, _LEVELS, Like("QuantizationTensors[1]")] = UNSET

    def meaning(self, x: Tensor, *given: Tensor) -> Tensor:
        scale, zero = self.parameters(x, given, self.InputTensor, self.OutputTensor)
        levels = self.OutputTensor or (self.QuantizationTensors[1] if zero else None)
        dtype = self.output_type(inferred=zero.dtype if zero else None)
        return quantization.quantize(x, scale, zero, dtype, element_bits(levels.data_type) if levels else None)


class DequantizeDesc(_InBlocks, number=174):
    InputTensor: Annotated[Input, _LEVELS] = UNSET
    OutputTensor: Annotated[Output, FLOATS, Like("QuantizationTensors[0]")] = UNSET

    def meaning(self, x: Tensor, *given: Tensor) -> Tensor:
        return quantization.dequantize(x, *self.parameters(x, given, self.OutputTensor, self.InputTensor))


class DynamicQuantizeLinearDesc(OperatorDesc, number=148, has_one_rank=False):
    InputTensor: Input = UNSET
    OutputTensor: ByteOutput = UNSET
    OutputScaleTensor: Annotated[Output, FLOATS] = UNSET
    OutputZeroPointTensor: Annotated[Output, Like("OutputTensor")] = UNSET

    def meaning(self, x: Tensor) -> Sequence[Tensor]:
        dtype = self.output_type(inferred=DType.UINT8)
        scale, zero = quantization.dynamic_parameters(x, dtype)
        ranks = (len(self.output_sizes(field, x.shape)) for field in ("OutputScaleTensor", "OutputZeroPointTensor"))
        return quantization.quantize(x, scale, zero, dtype), *map(with_rank, (scale, zero), ranks)


class _TwoScaled(OperatorDesc):
    ATensor: Bytes = UNSET
    AScaleTensor: Scale = UNSET
    AZeroPointTensor: Annotated[OptionalInput, Like("ATensor")] = None
    BTensor: Bytes = UNSET
    BScaleTensor: Scale = UNSET
    BZeroPointTensor: Annotated[OptionalInput, Like("BTensor")] = None


class _Requantizing(OperatorDesc):
    OutputScaleTensor: Scale = UNSET
    OutputZeroPointTensor: Annotated[OptionalInput, BYTES] = None
    OutputTensor: Annotated[Output, BYTES, Like("OutputZeroPointTensor")] = UNSET


class ElementWiseQuantizedLinearAddDesc(_Requantizing, _TwoScaled, number=147):
    def meaning(self, *inputs: Any) -> Tensor:
        a, b, (scale, zero) = inputs[:3], inputs[3:6], inputs[6:]
        self.require_sizes("BTensor", a[0].shape)
        for name in ("A", "B", "Output"):
            _require_parameters(self, name, a[0].shape)
        total = elementwise(Scalar.__add__, quantization.dequantize(*a), quantization.dequantize(*b))
        return _requantized(self, total, scale, zero, a[0])


def _integer_product(desc: OperatorDesc, a: Tensor, a_zero: Tensor | None, b: Tensor, b_zero: Tensor | None) -> Tensor:
    shape = product_shape(desc, a, b)
    for name, single in (("A", a.rank - 1), ("B", a.rank - 2), ("Output", a.rank - 1)):
        _require_parameters(desc, name, replaced(shape, single, 1))
    return quantization.integer_matmul(a, a_zero, b, b_zero)


class MatrixMultiplyIntegerDesc(OperatorDesc, number=117, ranks=range(2, 5)):
    ATensor: Bytes = UNSET
    AZeroPointTensor: Annotated[OptionalInput, Like("ATensor")] = None
    BTensor: Bytes = UNSET
    BZeroPointTensor: Annotated[OptionalInput, Like("BTensor")] = None
    OutputTensor: SumOutput = UNSET

    meaning = _integer_product


def _real_product(desc: OperatorDesc, inputs: Sequence[Any]) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero = inputs
    return quantization.rescaled(_integer_product(desc, a, a_zero, b, b_zero), a_scale, b_scale)


class QuantizedLinearMatrixMultiplyDesc(_Requantizing, _TwoScaled, number=118, ranks=range(2, 5)):
    def meaning(self, *inputs: Any) -> Tensor:
        return _requantized(self, _real_product(self, inputs[:6]), inputs[6], inputs[7], inputs[0])


class MatrixMultiplyIntegerToFloatDesc(_TwoScaled, number=170, ranks=range(2, 5)):
    BiasTensor: Annotated[OptionalInput, Like("AScaleTensor")] = None
    OutputTensor: Annotated[Output, Like("AScaleTensor")] = UNSET

    def meaning(self, *inputs: Any) -> Tensor:
        product, bias = _real_product(self, inputs[:6]), inputs[6]
        self.require_sizes("BiasTensor", product.shape, stretches=True)
        return quantization.with_bias(product, bias)


class _IntegerFiltering(FilteringDesc, ranks=range(3, 5)):
    DimensionCount: Count = UNSET
    Strides: UInts = ()
    Dilations: UInts = ()
    StartPadding: UInts = ()
    EndPadding: UInts = ()
    GroupCount: UInt = 1

    def sums(self, x: Tensor, x_zero: Tensor | None, weights: Tensor, weight_zero: Tensor | None) -> Tensor:
        _require_parameters(self, "Input", [1] * x.rank)
        _require_parameters(self, "Filter", (1, weights.shape[0], *[1] * (x.rank - 2)))
        return quantization.integer_convolve(
            x, x_zero, weights, weight_zero, self.forward_window(x, weights), self.GroupCount
        )


class _IntegerOperands(OperatorDesc):
    InputTensor: Bytes = UNSET
    InputZeroPointTensor: Annotated[OptionalInput, Like("InputTensor")] = None
    FilterTensor: Bytes = UNSET
    FilterZeroPointTensor: Annotated[OptionalInput, Like("FilterTensor")] = None
    OutputTensor: SumOutput = UNSET


class ConvolutionIntegerDesc(_IntegerFiltering, _IntegerOperands, number=119):
    meaning = _IntegerFiltering.sums


class _ScaledInput(OperatorDesc):
    InputTensor: Bytes = UNSET
    InputScaleTensor: Scale = UNSET
    InputZeroPointTensor: Annotated[OptionalInput, Like("InputTensor")] = None


class _ScaledOperands(_ScaledInput):
    FilterTensor: Bytes = UNSET
    FilterScaleTensor: Scale = UNSET
    FilterZeroPointTensor: Annotated[OptionalInput, Like("FilterTensor")] = None
    BiasTensor: Annotated[OptionalInput, (T.INT32,)] = None


class QuantizedLinearConvolutionDesc(_IntegerFiltering, _Requantizing, _ScaledOperands, number=120):
    def meaning(self, *inputs: Any) -> Tensor:
        x, x_scale, x_zero, weights, weight_scale, weight_zero, bias, scale, zero = inputs
        _require_parameters(self, "Output", self.require_per_channel("BiasTensor", weights.shape[0], x.rank))
        sums = quantization.with_bias(self.sums(x, x_zero, weights, weight_zero), bias)
        return _requantized(self, quantization.rescaled(sums, x_scale, weight_scale), scale, zero, x)


class QuantizedLinearAveragePoolingDesc(DilatedFields, _Requantizing, _ScaledInput, number=169):
    IncludePadding: Bool = False

    def meaning(self, x: Tensor, x_scale: Tensor, x_zero: Tensor | None, scale: Tensor, zero: Tensor | None) -> Tensor:
        for name in ("Input", "Output"):
            _require_parameters(self, name, (*x.shape[:2], *[1] * (x.rank - 2)))
        reals = quantization.dequantize(x, x_scale, x_zero)
        return _requantized(
            self, pooling.average_pool(reals, self.window(x.shape), False, self.IncludePadding), scale, zero, x
        )
