"""Multi-head attention."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

from ...ir.dtypes import DType
from ...ir.graph import Tensor
from ...ir.scalar import TRUE
from ...ops.attention import band, biased, join_heads, key_range, masked, mix, scores_of, split_heads, with_biases
from ...ops.elementwise import cast, elementwise
from ...ops.movement import concatenate, expand, layer_at, move_axis, narrow, reshape, with_rank
from ...ops.normalization import softmax
from ...ops.positions import append
from ..descs import OperatorDesc
from ..enums import MultiheadAttentionMaskType as Mask
from ..enums import TensorDataType
from ..fields import UNSET, Float, OptionalInput, OptionalOutput, Output, UInt

_ROLES = ("Query", "Key", "Value")
_STACKS = {"StackedQueryKey": _ROLES[:2], "StackedKeyValue": _ROLES[1:], "StackedQueryKeyValue": _ROLES}


class _Operands(OperatorDesc, has_one_rank=False):
    QueryTensor: OptionalInput = None
    KeyTensor: OptionalInput = None
    ValueTensor: OptionalInput = None
    StackedQueryKeyTensor: OptionalInput = None
    StackedKeyValueTensor: OptionalInput = None
    StackedQueryKeyValueTensor: OptionalInput = None
    BiasTensor: OptionalInput = None
    MaskTensor: Annotated[OptionalInput, (TensorDataType.INT32,)] = None
    RelativePositionBiasTensor: OptionalInput = None
    PastKeyTensor: OptionalInput = None
    PastValueTensor: OptionalInput = None


class _Attending(OperatorDesc):
    OutputTensor: Output = UNSET
    OutputPresentKeyTensor: OptionalOutput = None
    OutputPresentValueTensor: OptionalOutput = None
    Scale: Float = UNSET
    MaskFilterValue: Float = -10000.0

    def _shaped(self, field: str, tensor: Tensor, sizes: Sequence[Any], stretches: bool = False) -> Tensor:
        """`tensor` without its leading 1s. A size of None may be anything."""
        own = (*[1] * len(sizes), *tensor.shape)[-len(sizes) :]
        wanted = [size if size is not None else given for size, given in zip(sizes, own, strict=True)]
        self.require_sizes(field, (*[1] * (tensor.rank - len(sizes)), *wanted), stretches)
        return expand(with_rank(tensor, len(sizes)), tuple(wanted))

    def _split_heads(self, given: dict[str, Any], heads: dict[str, int]) -> list[Tensor]:
        """The query, key and value, each as [batch, heads, sequence, size]."""
        parts: dict[str, list[Tensor]] = {role: [] for role in _ROLES}
        for role in _ROLES:
            if given[role]:
                x = self._shaped(f"{role}Tensor", given[role], [None] * 3)
                self.require(
                    f"{role}Tensor.Sizes",
                    x.shape[2] % heads[role] == 0,
                    f"must end in a multiple of {heads[role]} heads",
                    x.shape,
                )
                parts[role].append(split_heads(x, heads[role]))
        for name, roles in _STACKS.items():
            for at, role in enumerate(roles if given[name] else ()):
                stack = self._shaped(f"{name}Tensor", given[name], (None, None, heads[role], len(roles), None))
                parts[role].append(move_axis(layer_at(stack, 3, at), 1, 2))
        for role, found in parts.items():
            self.require(
                f"the number of tensors that give the {role.lower()}", len(found) == 1, "must be 1", len(found)
            )
        query, key, value = (found[0] for found in parts.values())
        fits = key.shape[::3] == query.shape[::3] and value.shape[::2] == key.shape[::2]
        self.require(
            "KeyTensor.Sizes",
            fits,
            "must agree with the query's batch and head size, and the value's length",
            key.shape,
        )
        return [query, key, value]

    def _present(self, role: str, new: Tensor, given: dict[str, Any], kept: Tensor | None) -> Tensor:
        batch, heads, _, size = new.shape
        past, lengths = given[f"Past{role}"] or kept, given.get("PastSequenceLengths")
        field = f"Past{role}Tensor" if given[f"Past{role}"] else f"OutputPresent{role}Tensor"
        past = past and self._shaped(field, past, (batch, heads, None, size))
        if not lengths:
            return concatenate([past, new], 2) if past else new
        self.require(f"OutputPresent{role}Tensor", past, "is required with PastSequenceLengthsTensor", "missing")
        assert past is not None
        capacity = self.output_sizes(f"OutputPresent{role}Tensor", past.shape)[-2:][0]
        return append(narrow(past, 2, 0, capacity), new, 2, lengths)

    def _visibility(self, mask: Tensor | None, shape: Sequence[Any]) -> Any:
        """The function that tells whether the mask lets a score be."""
        kind, batch = vars(self)["MaskType"], shape[0]
        self.require("MaskType", bool(kind) == bool(mask), "must be NONE exactly when there is no MaskTensor")
        if mask is None:
            return lambda *_: TRUE
        if kind is Mask.BOOLEAN:
            flags = reshape(mask, (batch, 1, 1, -1)) if mask.rank == 2 and mask.shape[0] == batch else None
            stretched = (
                expand(flags, tuple(shape))
                if flags and flags.shape[3] == shape[3]
                else self._shaped("MaskTensor", with_rank(mask, max(mask.rank, 4)), shape, True)
            )
            return lambda *at: stretched[at].differs(0)
        count = (batch, 2 * batch, 3 * batch + 2)[kind - 1]
        self.require("MaskTensor.Sizes", mask.size == count, f"must hold {count} elements for {kind.name}", mask.shape)
        return key_range(reshape(mask, [-1]), batch if kind is Mask.KEY_SEQUENCE_END_START else None)

    def attend(self, inputs: Sequence[Any], heads: dict[str, int]) -> Sequence[Tensor]:
        slots = self.slots("input")
        given = {slot.name.removesuffix("Tensor"): tensor for slot, tensor in zip(slots, inputs, strict=False)}
        parts = self._split_heads(given, heads)
        if given["Bias"]:
            width = sum(part.shape[1] * part.shape[3] for part in parts)
            parts = with_biases(parts, self._shaped("BiasTensor", given["Bias"], [width]))
        query, key, value = parts
        if lengths := given.get("PastSequenceLengths"):
            lengths = self._shaped("PastSequenceLengthsTensor", lengths, query.shape[:1])
            given["PastSequenceLengths"] = lengths = cast(lengths, DType.INT64)
        kept = dict(zip(self.kept_outputs(), inputs[len(slots) :], strict=True))
        key, value = self._present("Key", key, given, kept.get(1)), self._present("Value", value, given, kept.get(2))
        self.require(
            "PastValueTensor",
            key.shape[2] == value.shape[2],
            f"must make the values as long as the keys, {key.shape[2]}",
            value.shape,
        )
        scores, bias = scores_of(query, key, self.Scale), given["RelativePositionBias"]
        is_visible = self._visibility(given["Mask"], scores.shape)
        scores = biased(scores, bias and self._shaped("RelativePositionBiasTensor", bias, scores.shape, True))
        scores = masked(scores, is_visible, self.MaskFilterValue)
        if lengths:
            scores = masked(scores, band(lengths.__getitem__))
        ends = lengths and elementwise(lambda length: length + query.shape[2], lengths)
        mixed = join_heads(mix(softmax(scores, [3]), value, ends))
        results = {"Output": mixed, "OutputPresentKey": key, "OutputPresentValue": value}
        return [
            with_rank(x, max(len(self.output_sizes(f"{name}Tensor", x.shape)), x.rank)) for name, x in results.items()
        ]


class MultiheadAttentionDesc(_Attending, _Operands, number=164):
    HeadCount: UInt = UNSET
    MaskType: Mask = Mask.NONE

    def meaning(self, *inputs: Any) -> Sequence[Tensor]:
        self.require("HeadCount", self.HeadCount, "must be at least 1")
        return self.attend(inputs, dict.fromkeys(_ROLES, self.HeadCount))


class _WithLengths(_Operands):
    PastSequenceLengthsTensor: Annotated[OptionalInput, (TensorDataType.INT32, TensorDataType.UINT32)] = None


class MultiheadAttention1Desc(_Attending, _WithLengths, number=172):
    """With PastSequenceLengthsTensor, the present outputs are caches that grow in place, and attention is causal."""

    QueryHeadCount: UInt = UNSET
    KeyValueHeadCount: UInt = UNSET
    MaskType: Mask = Mask.NONE

    def kept_outputs(self) -> Sequence[int]:
        pairs = ((1, self.PastKeyTensor), (2, self.PastValueTensor))
        return [at for at, past in pairs if self.PastSequenceLengthsTensor and not past]

    def meaning(self, *inputs: Any) -> Sequence[Tensor]:
        self.require("QueryHeadCount", self.QueryHeadCount, "must be at least 1")
        divides = self.KeyValueHeadCount and self.QueryHeadCount % self.KeyValueHeadCount == 0
        self.require("KeyValueHeadCount", divides, f"must divide QueryHeadCount, {self.QueryHeadCount}")
        return self.attend(inputs, dict(zip(_ROLES, (self.QueryHeadCount, *[self.KeyValueHeadCount] * 2), strict=True)))
