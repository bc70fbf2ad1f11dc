"""The operators that prepare features for classical models. Strings are handles here, so all of them compile."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ..ir.build import coded, constant, require, tabulate
from ..ir.dtypes import DType, element_type_of
from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.guards import equal, shown
from ..ir.index import volume
from ..ir.loops import reduce
from ..ir.scalar import Scalar, from_index, is_nan, select
from ..ops import reductions
from ..ops.elementwise import cast, elementwise
from ..ops.indexing import gather
from ..ops.movement import concatenate, reshape, with_rank
from ..ops.ngrams import Grams, count_ngrams
from ..ops.search import positions_in
from ..ops.shapes import require_rank
from .handles import Handles, as_tensor
from .listed import as_rows, below, required_list, sized
from .registry import ML, choice, operator

_DEFAULTS = {"O": "_Unused", "i": -1, "f": -0.0}
_NORMS = {"MAX": reductions.largest, "L1": reductions.l1_norm, "L2": reductions.l2_norm}
_MOST_COLUMNS = 1 << 31


def _real(x: Tensor) -> Tensor:
    return x if x.dtype.is_float else cast(x, DType.FLOAT32)


def _for_each_feature(name: str, values: Any, x: Tensor) -> Tensor:
    array = np.asarray(values, x.dtype.numpy)
    if array.size != 1 and not (x.rank and equal(x.shape[-1], array.size)):
        raise Error(f"{name} has {array.size} entries, but the input has the shape {shown(x.shape)}")
    return constant(array.reshape(()) if array.size == 1 else array)


@operator("ArrayFeatureExtractor", ML)
def _extract(x: Tensor, indices: Tensor) -> Tensor:
    require_rank(x, "the input", 1)
    return gather(with_rank(x, max(x.rank, 2)), reshape(indices, [indices.size]), -1)


@operator("Binarizer", ML)
def _binarize(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    compared = x.dtype if x.dtype.is_float else DType.FLOAT64
    return elementwise(lambda value: (value.to(compared) > threshold).to(x.dtype), x)


@operator("Scaler", ML)
def _scale(x: Tensor, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> Tensor:
    x = _real(x)
    factors = _for_each_feature("offset", offset, x), _for_each_feature("scale", scale, x)
    return elementwise(lambda value, centre, factor: ((value - centre) * factor).to(DType.FLOAT32), x, *factors)


@operator("Normalizer", ML)
def _normalize(x: Tensor, *, norm: str = "MAX") -> Tensor:
    x = _real(x)
    sizes = reductions.along(x, [-1], True, choice("norm", norm, _NORMS))
    return elementwise(lambda value, size: select(size.equals(0), value, value / size).to(DType.FLOAT32), x, sizes)


@operator("Imputer", ML)
def _impute(x: Tensor, *, replaced_value_float: float = 0.0, replaced_value_int64: int = 0, **lists: Any) -> Tensor:
    imputed, missing = (
        required_list(lists, "imputed_value"),
        replaced_value_float if x.dtype.is_float else replaced_value_int64,
    )
    if (imputed.dtype.kind == "f") != x.dtype.is_float:
        raise Error(f"the input is {x.dtype}, but the imputed values are {imputed.dtype}")

    def filled(value: Scalar, substitute: Scalar) -> Scalar:
        return select(value.equals(missing) if missing == missing else is_nan(value), substitute, value)

    return elementwise(filled, x, _for_each_feature("imputed_value", imputed, x))


@operator("FeatureVectorizer", ML)
def _vectorize(*inputs: Tensor, inputdimensions: Sequence[int] = ()) -> Tensor:
    def fitted(x: Tensor, width: int) -> Tensor:
        """Cut to `width`, or padded with zeros."""
        flat = reshape(x, (x.shape[0], volume(x.shape[1:]))) if x.rank > 2 else as_rows(x)
        return tabulate((flat.shape[0], width), lambda *at: flat[at].to(DType.FLOAT32))

    widths = below("inputdimensions", sized("inputdimensions", inputdimensions, len(inputs), np.int64), _MOST_COLUMNS)
    return concatenate(list(map(fitted, inputs, widths.tolist())), 1)


def _as_keys(keys: np.ndarray, x: Tensor) -> np.ndarray:
    if keys.dtype.kind != ("O" if x.coding else x.dtype.kind):
        raise Error(f"the input is {x.element_type}, but the values to look for are {element_type_of(keys.dtype)}")
    return Handles().encode(keys) if x.coding else keys


def _translated(x: Tensor, keys: np.ndarray, values: np.ndarray, default: Any) -> Tensor:
    if len(keys) != len(values):
        raise Error(f"it has {len(keys)} keys, but {len(values)} values")
    table = as_tensor(np.concatenate([sized("the default", default, 1, values.dtype), values]))
    return coded(elementwise(lambda at: table[at + 1], positions_in(_as_keys(keys, x), x)), table.coding)


@operator("CategoryMapper", ML)
def _map_categories(
    x: Tensor,
    *,
    cats_strings: Sequence[str] = (),
    cats_int64s: Sequence[int] = (),
    default_string: str = "_Unused",
    default_int64: int = -1,
) -> Tensor:
    names, numbers = np.array(cats_strings, object), np.array(cats_int64s, np.int64)
    return _translated(x, names, numbers, default_int64) if x.coding else _translated(x, numbers, names, default_string)


@operator("LabelEncoder", ML)
def _encode_labels(x: Tensor, *, opset: int, classes_strings: Sequence[str] = (), **lists: Any) -> Tensor:
    if opset == 1:
        return _map_categories(x, cats_strings=classes_strings, cats_int64s=range(len(classes_strings)), **lists)
    values = required_list(lists, "values")
    # Converters also write defaults for the types that are not in use.
    spelled = {"O": "default_string", "i": "default_int64", "f": "default_float"}.get(values.dtype.kind, "")
    default = lists.get("default_tensor", lists.get(spelled, _DEFAULTS.get(values.dtype.kind)))
    if isinstance(default, np.ndarray) and default.dtype != values.dtype:
        raise Error(f"the values are {element_type_of(values.dtype)}, but the default is not")
    return _translated(x, required_list(lists, "keys"), values, default)


@operator("OneHotEncoder", ML)
def _one_hot(x: Tensor, *, zeros: int = 1, **lists: Any) -> Tensor:
    categories, x = required_list(lists, "cats"), x if x.coding else cast(x, DType.INT64)
    found = positions_in(_as_keys(categories, x), x)
    result = tabulate(
        (*x.shape, len(categories)), lambda *at: found[at[:-1]].equals(from_index(at[-1])).to(DType.FLOAT32)
    )
    if zeros:
        return result
    return require(result, reduce("and", x.shape, lambda *at: found[at] >= 0), "a value is none of its categories")


@operator("TfIdfVectorizer")
def _count_terms(
    x: Tensor,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    weights: Sequence[float] = (),
    **lists: Any,
) -> Tensor:
    is_weighted = choice("mode", mode, {"TF": False, "IDF": True, "TFIDF": True}) and weights
    if not 1 <= min_gram_length <= max_gram_length or max_skip_count < 0:
        raise Error(f"there are no n-grams of {min_gram_length} to {max_gram_length} tokens that skip {max_skip_count}")
    pool, pools, count = _as_keys(required_list(lists, "pool"), x), [], 0
    columns = below("ngram_indexes", np.array(ngram_indexes, np.int64), _MOST_COLUMNS)
    factors = sized("weights", weights if is_weighted else [1] * len(columns), len(columns))
    for length, (start, end) in enumerate(pairwise([*ngram_counts, len(pool)]), 1):
        if not 0 <= start <= end <= len(pool) or (end - start) % length:
            raise Error(f"ngram_counts does not mark off whole {length}-grams in a pool of {len(pool)}")
        grams = pool[start:end].reshape(-1, length)
        if len(grams) and min_gram_length <= length <= max_gram_length:
            pools.append(Grams(grams, columns[count:][: len(grams)], factors[count:][: len(grams)]))
        count += len(grams)
    width = int(sized("ngram_indexes", columns, count, np.int64).max(initial=-1)) + 1
    return with_rank(count_ngrams(as_rows(x), pools, max_skip_count, width, mode != "IDF"), x.rank)
