"""The weights around a Fourier transform: windows for its frames, and mel filters for its spectra."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir.build import tabulate
from ..ir.dtypes import DType
from ..ir.graph import Tensor
from ..ir.index import Size
from ..ir.scalar import Scalar, apply, const, from_index, select
from .fourier import turned_by


def cosine_window(length: Size, is_periodic: bool, coefficients: Sequence[float]) -> Tensor:
    """In float64: the sum of `coefficients[k] * cos(k * angle)`, over one turn."""

    def element(at: Size) -> Scalar:
        period = length if is_periodic else length - 1
        terms = (factor * turned_by(from_index(k * at), period, 0) for k, factor in enumerate(coefficients[1:], 1))
        return sum(terms, const(coefficients[0], DType.FLOAT64))

    return tabulate([length], element)


def mel_filters(bands: Size, length: Size, sample_rate: Scalar, lowest: Scalar, highest: Scalar) -> Tensor:
    """Triangles of height 1, as [frequencies, bands], whose corners are whole frequencies evenly spaced in mels."""
    low, high = (apply("log1p", hertz.to(DType.FLOAT64) / 700) for hertz in (lowest, highest))

    def corner(number: Size) -> Scalar:
        hertz = 700 * apply("expm1", low + (high - low) / (bands + 2) * number)
        return apply("floor", hertz * (length + 1) / sample_rate.to(DType.FLOAT64))

    corners = tabulate([bands + 2], corner)

    def element(at: Size, band: Size) -> Scalar:
        here, (left, peak, right) = from_index(at).to(DType.FLOAT64), (corners[band + step] for step in range(3))
        slope = select(here < peak, (here - left) / (peak - left), (right - here) / (right - peak))
        return select(here.equals(peak), 1, select((here > left) & (here < right), slope, 0))

    return tabulate((length // 2 + 1, bands), element)
