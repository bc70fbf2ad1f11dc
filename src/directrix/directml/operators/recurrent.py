"""Recurrent layers. Their tensors are ONNX's, with leading sizes of 1."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any

from ...ir.graph import Tensor
from ...ops import recurrent
from ...ops.movement import with_rank
from ..descs import OperatorDesc
from ..enums import RecurrentNetworkDirection, TensorDataType
from ..fields import UNSET, Activations, Bool, Count, Float, Input, OptionalInput, OptionalOutput
from .activations import checked_activation

Lengths = Annotated[OptionalInput, (TensorDataType.UINT32,)]


class _Operands(OperatorDesc, ranks=[4], allows_owned=False):
    InputTensor: Input = UNSET
    WeightTensor: Input = UNSET
    RecurrenceTensor: Input = UNSET
    BiasTensor: OptionalInput = None
    HiddenInitTensor: OptionalInput = None


class _Settings(OperatorDesc):
    ActivationDescCount: Count = UNSET
    ActivationDescs: Activations = UNSET
    Direction: RecurrentNetworkDirection = RecurrentNetworkDirection.FORWARD

    def run(
        self,
        layer: Callable[..., Any],
        gates: int,
        x: Tensor,
        weights: Sequence[Any],
        states: Sequence[Any],
        lengths: Any,
    ) -> Sequence[Tensor]:
        backward = ([False], [True], [False, True])[self.Direction]
        ways, (_, steps, batch, width), hidden = len(backward), x.shape, weights[1].shape[3]
        expected = {
            "Input": (1, steps, batch, width),
            "Weight": (1, ways, gates * hidden, width),
            "Recurrence": (1, ways, gates * hidden, hidden),
            "Bias": (1, 1, ways, 2 * gates * hidden),
            "HiddenInit": (1, ways, batch, hidden),
            "CellMemInit": (1, ways, batch, hidden),
            "SequenceLengths": (1, 1, 1, batch),
            "Peephole": (1, 1, ways, 3 * hidden),
        }
        for name, sizes in expected.items():
            if hasattr(self, f"{name}Tensor"):
                self.require_sizes(f"{name}Tensor", sizes)
        count = max(gates - 1, 1) * ways
        self.require(
            "ActivationDescCount", len(self.ActivationDescs) == count, f"must be {count}", len(self.ActivationDescs)
        )
        functions = [checked_activation(self, "ActivationDescs", desc).function for desc in self.ActivationDescs]
        sequence, *finals = recurrent.in_directions(
            partial(layer, lengths=lengths and with_rank(lengths, 1)),
            with_rank(x, 3),
            [tensor and with_rank(tensor, 3 if at < 2 else 2) for at, tensor in enumerate(weights)],
            [state and with_rank(state, 3) for state in states],
            backward,
            functions,
            vars(self)["ClipThreshold"] if getattr(self, "UseClipThreshold", False) else None,
        )
        return sequence, *(with_rank(final, 4) for final in finals)


class _WithOneState(_Operands):
    SequenceLengthsTensor: Lengths = None
    OutputSequenceTensor: OptionalOutput = None
    OutputSingleTensor: OptionalOutput = None


class RnnDesc(_Settings, _WithOneState, number=76):
    def meaning(self, x: Tensor, *rest: Any) -> Sequence[Tensor]:
        return self.run(recurrent.rnn, 1, x, rest[:3], rest[3:4], rest[4])


class GruDesc(_Settings, _WithOneState, number=78):
    LinearBeforeReset: Bool = False

    def meaning(self, x: Tensor, *rest: Any) -> Sequence[Tensor]:
        layer = partial(recurrent.gru, linear_before_reset=self.LinearBeforeReset)
        return self.run(layer, 3, x, rest[:3], rest[3:4], rest[4])


class _WithCells(_Operands):
    CellMemInitTensor: OptionalInput = None
    SequenceLengthsTensor: Lengths = None
    PeepholeTensor: OptionalInput = None
    OutputSequenceTensor: OptionalOutput = None
    OutputSingleTensor: OptionalOutput = None
    OutputCellSingleTensor: OptionalOutput = None


class LstmDesc(_Settings, _WithCells, number=77):
    ClipThreshold: Float = 0.0
    UseClipThreshold: Bool = False
    CoupleInputForget: Bool = False

    def meaning(self, x: Tensor, *rest: Any) -> Sequence[Tensor]:
        layer = partial(recurrent.lstm, couples_gates=self.CoupleInputForget)
        return self.run(layer, 4, x, (*rest[:3], rest[6]), rest[3:5], rest[5])
