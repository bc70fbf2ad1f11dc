"""Activation functions on one float32 or float64 element."""

from __future__ import annotations

import math

from ..ir.scalar import Operand, Scalar, apply, maximum, minimum, select


def relu(x: Scalar) -> Scalar:
    return maximum(x, 0)


def clip(x: Scalar, low: Operand, high: Operand) -> Scalar:
    return minimum(maximum(x, low), high)


def leaky_relu(x: Scalar, slope: Operand) -> Scalar:
    return select(x < 0, x * slope, x)


def affine(x: Scalar, alpha: float, beta: float) -> Scalar:
    return x * alpha + beta


def sigmoid(x: Scalar) -> Scalar:
    return 1 / (1 + apply("exp", -x))


def tanh(x: Scalar) -> Scalar:
    return apply("tanh", x)


def hard_sigmoid(x: Scalar, alpha: float, beta: float) -> Scalar:
    return clip(x * alpha + beta, 0, 1)


def hard_swish(x: Scalar, alpha: float = 1 / 6, beta: float = 0.5) -> Scalar:
    return x * hard_sigmoid(x, alpha, beta)


def elu(x: Scalar, alpha: float) -> Scalar:
    return select(x < 0, alpha * apply("expm1", x), x)


def softplus(x: Scalar) -> Scalar:
    return relu(x) + apply("log1p", apply("exp", -abs(x)))


def softsign(x: Scalar) -> Scalar:
    return x / (1 + abs(x))


def gelu(x: Scalar) -> Scalar:
    return 0.5 * x * (1 + apply("erf", x * math.sqrt(0.5)))


def gelu_tanh(x: Scalar) -> Scalar:
    return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))


def selu(x: Scalar, alpha: float, gamma: float) -> Scalar:
    return gamma * elu(x, alpha)


def thresholded_relu(x: Scalar, alpha: float) -> Scalar:
    return select(x > alpha, x, 0)


def scaled_tanh(x: Scalar, alpha: float, beta: float) -> Scalar:
    return alpha * tanh(beta * x)


def swish(x: Scalar, alpha: float) -> Scalar:
    return x * sigmoid(alpha * x)


def mish(x: Scalar) -> Scalar:
    return x * tanh(softplus(x))


def celu(x: Scalar, alpha: float) -> Scalar:
    return select(x < 0, alpha * apply("expm1", x / alpha), x)


def shrink(x: Scalar, bias: float, threshold: float) -> Scalar:
    return select(x > threshold, x - bias, select(x < -threshold, x + bias, 0))
