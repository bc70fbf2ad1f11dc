"""ONNX's signal operators."""

from __future__ import annotations

from ..ir.build import require, tabulate
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import concrete
from ..ir.index import Size, greatest, unflatten, volume
from ..ir.scalar import Scalar, reaches
from ..ops.elementwise import cast
from ..ops.fourier import fourier
from ..ops.movement import move_axis, regrouped
from ..ops.shapes import axis_in, only_element, require_rank, require_shape
from ..ops.spectra import cosine_window, mel_filters
from .movement import count_in, size_in
from .registry import operator
from .tensors import element_type


def _parts(x: Tensor) -> int:
    if (parts := concrete(x.shape[-1])) not in (1, 2):
        raise Error(f"the last axis must hold one real part, or a real and an imaginary one, but has size {parts}")
    return parts


@operator("DFT")
def _dft(
    x: Tensor,
    dft_length: Tensor | None = None,
    along: Tensor | None = None,
    *,
    opset: int,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    require_rank(x, "the input", 2)
    axis = axis_in(concrete(size_in(along)) if along else axis if opset < 20 else -2, x.rank)
    if axis == x.rank - 1:
        raise Error("the last axis holds the parts of a number, and cannot be transformed")
    lines = move_axis(x, axis, -2)
    *rows, given, _ = lines.shape
    length = count_in(dft_length) if dft_length else greatest(2 * given - 2, 0) if inverse and onesided else given
    result = fourier(regrouped(lines, (volume(rows), given, _parts(x))), length, bool(inverse), bool(onesided))
    return cast(move_axis(regrouped(result, (*rows, *result.shape[1:])), -2, axis), x.dtype)


@operator("STFT")
def _stft(
    x: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    require_rank(x, "the signal", 2, 3)
    x = regrouped(x, (*x.shape[:2], _parts(x) if x.rank == 3 else 1))
    (batch, samples, parts), step = x.shape, count_in(frame_step)
    length: Size = count_in(frame_length) if frame_length else window.size if window else samples
    if window:
        require_shape(window, "the window", [length])
        length = window.size
    frames = greatest((samples - length) // greatest(step, 1) + 1, 0)

    def framed(row: Size, at: Size, part: Size) -> Scalar:
        signal, frame = unflatten(row, (batch, frames))
        value = x[signal, frame * step + at, part].widened()
        return value * window[at].widened() if window else value

    spectra = fourier(tabulate((batch * frames, length, parts), framed), length, False, bool(onesided))
    result = cast(regrouped(spectra, (batch, frames, *spectra.shape[1:])), x.dtype)
    fits = reaches(step, 1) & reaches(samples, length)
    return require(result, fits, "frame_step must be positive, and the signal as long as a frame")


def _window(size: Tensor, periodic: int, output_datatype: int, *coefficients: float) -> Tensor:
    return cast(cosine_window(count_in(size), bool(periodic), coefficients), element_type(output_datatype))


@operator("HannWindow")
def _hann_window(size: Tensor, *, periodic: int = 1, output_datatype: int = 1) -> Tensor:
    return _window(size, periodic, output_datatype, 0.5, -0.5)


@operator("HammingWindow")
def _hamming_window(
    size: Tensor, *, opset: int, alpha: float = 0.54, beta: float = 0.46, periodic: int = 1, output_datatype: int = 1
) -> Tensor:
    return _window(size, periodic, output_datatype, *((alpha, -beta) if opset >= 29 else (25 / 46, -21 / 46)))


@operator("BlackmanWindow")
def _blackman_window(size: Tensor, *, periodic: int = 1, output_datatype: int = 1) -> Tensor:
    return _window(size, periodic, output_datatype, 0.42, -0.5, 0.08)


@operator("MelWeightMatrix")
def _mel_weight_matrix(
    bands: Tensor, dft_length: Tensor, sample_rate: Tensor, lowest: Tensor, highest: Tensor, *, output_datatype: int = 1
) -> Tensor:
    filters = mel_filters(count_in(bands), count_in(dft_length), *map(only_element, (sample_rate, lowest, highest)))
    return cast(filters, element_type(output_datatype))
