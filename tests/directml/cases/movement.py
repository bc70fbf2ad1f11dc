"""Reductions, selections, and operators that move or generate data, in NumPy."""

import numpy as np
from harness import EVERY_TYPE, FLOATS, NUMBERS, SIGNED, UNSIGNED, Exact, case, wide

import directrix.directml as dml

INDICES = ["int32", "uint32", "int64", "uint64"]
REDUCERS = {
    "L1": lambda x: abs(x).sum(-1),
    "MAX": lambda x: x.max(-1),
    "MIN": lambda x: x.min(-1),
    "MULTIPLY": lambda x: x.prod(-1),
    "SUM": lambda x: x.sum(-1),
    "SUM_SQUARE": lambda x: (x * x).sum(-1),
    "ARGMAX": lambda x: x.argmax(-1),
    "ARGMIN": lambda x: x.argmin(-1),
}
FLOAT_REDUCERS = {
    "AVERAGE": lambda x: x.mean(-1),
    "L2": lambda x: np.linalg.norm(x, axis=-1),
    "LOG_SUM": lambda x: np.log(x.sum(-1)),
    "LOG_SUM_EXP": lambda x: np.log(np.exp(x).sum(-1)),
}


def rows(x):
    """The middle axis of three, with the outer two flattened behind it."""
    return wide(x).transpose(1, 0, 2).reshape(1, x.shape[1], 1, -1)


def reduction(name, function):
    def one(kind, draw):
        x = draw(2, 5, 3, low=-1, high=2)
        result = function(rows(x))
        result = Exact(result.astype(draw.choice(INDICES))) if "ARG" in name else result
        return [x], [result], {"Function": dml.ReduceFunction[name], "Axes": [0, 2]}

    return one


for name, function in (REDUCERS | FLOAT_REDUCERS).items():
    case(dml.ReduceDesc, types=[*FLOATS, "int32", "uint64"] if name in REDUCERS else FLOATS)(reduction(name, function))


@case(dml.ArgmaxDesc, dml.ArgminDesc, types=NUMBERS)
def extreme_position(kind, draw):
    x, direction = np.round(draw(4, 5, 7)), draw.choice(dml.AxisDirection)
    find = np.argmax if "MAX" in kind.name else np.argmin
    result = 27 - find(rows(x)[..., ::-1], -1) if direction else find(rows(x), -1)
    return [x], [Exact(result.astype(draw.choice(INDICES)))], {"Axes": [0, 2], "AxisDirection": direction}


@case(dml.CumulativeSummationDesc, dml.CumulativeProductDesc, types=NUMBERS)
def cumulative(kind, draw):
    x, axis, direction, is_exclusive = (
        draw(4, 6, 18, low=-1, high=2),
        draw.choice(range(3)),
        draw.choice([0, 1]),
        draw.choice([0, 1]),
    )
    function = np.cumulative_sum if "SUM" in kind.name else np.cumulative_prod
    flipped = [axis] * direction
    result = function(np.flip(wide(x), flipped), axis=axis, include_initial=True)
    result = np.flip(np.delete(result, -1 if is_exclusive else 0, axis), flipped)
    return (
        [x],
        [result],
        {
            "Axis": axis,
            "AxisDirection": direction,
            f"HasExclusive{'Sum' if 'SUM' in kind.name else 'Product'}": is_exclusive,
        },
    )


@case(dml.TopKDesc, dml.TopK1Desc, types=NUMBERS)
def top_k(kind, draw):
    x, count = np.round(draw(3, 21, 2)), draw.choice([1, 4, 21])
    attributes = {"AxisDirection": draw.choice(dml.AxisDirection)} if kind.name.endswith("1") else {}
    order = np.argsort(x.astype(float) * (-1 if attributes.get("AxisDirection", 1) else 1), 1, kind="stable")[:, :count]
    return [x], [np.take_along_axis(x, order, 1), Exact(order.astype(np.uint32))], attributes | {"Axis": 1, "K": count}


@case(dml.NonzeroCoordinatesDesc, types=NUMBERS)
def non_zero(kind, draw):
    x, width = np.round(draw(1, 3, 4, 5, low=-1, high=1)), draw.choice([3, 4])
    found, coordinates = np.argwhere(x)[:, -width:], np.zeros((1, 1, x.size, width), np.uint32)
    coordinates[0, 0, : len(found)] = found
    return [x], [Exact(np.full((1, 1, 1, 1), len(found), np.uint32)), Exact(coordinates)], {}


WINDOW = {"InputWindowOffsets": [1, 0, 2], "InputWindowSizes": [3, 6, 7], "InputWindowStrides": [1, -2, 3]}
SLICED = np.s_[1:4, 5:1:-2, 2:9:3]


@case(dml.SliceDesc, dml.Slice1Desc, dml.SliceGradDesc, types=EVERY_TYPE)
def slices(kind, draw):
    x = draw(4, 6, 10)
    if kind is dml.SliceDesc:
        return [x], [x[1:3, ::2, 4::5]], {"Offsets": [1, 0, 4], "Sizes": [2, 3, 2], "Strides": [1, 2, 5]}
    spread = np.zeros_like(x)
    spread[SLICED] = x[SLICED]
    return ([x], [x[SLICED]], WINDOW) if kind is dml.Slice1Desc else ([x[SLICED]], [spread], WINDOW)


@case(dml.SplitDesc, dml.JoinDesc, types=EVERY_TYPE)
def pieces(kind, draw):
    x, axis = draw(6, 7, 20), draw.choice(range(3))
    parts = np.split(x, [1, 4], axis)
    return *(([x], parts) if kind is dml.SplitDesc else (parts, [x])), {"Axis": axis}


def padding(mode):
    def one(kind, draw):
        x, value = draw(2, 3, 4), 2.5 if draw.is_float or kind is dml.PaddingDesc else 2
        name = "reflect" if mode.name == "REFLECTION" else mode.name.lower()
        result = np.pad(x, [(0, 1), (5, 0), (2, 9)], name, **({} if mode else {"constant_values": value}))
        attributes = {"PaddingMode": mode, "PaddingValue": value, "StartPadding": [0, 5, 2], "EndPadding": [1, 0, 9]}
        return (
            [x],
            [result],
            attributes | ({"PaddingValueDataType": draw.data_type} if kind is dml.Padding1Desc else {}),
        )

    return one


for mode in dml.PaddingMode:
    case(dml.PaddingDesc, dml.Padding1Desc, types=["float32", "int8"] if mode else EVERY_TYPE)(padding(mode))


@case(dml.TileDesc, types=EVERY_TYPE)
def tile(kind, draw):
    x = draw(2, 1, 5)
    return [x], [np.tile(x, (2, 3, 4))], {"Repeats": [2, 3, 4]}


@case(dml.DepthToSpaceDesc, dml.DepthToSpace1Desc, dml.SpaceToDepthDesc, dml.SpaceToDepth1Desc, types=EVERY_TYPE)
def blocks(kind, draw):
    attributes = {"Order": draw.choice(dml.DepthSpaceOrder)} if kind.name.endswith("1") else {}
    deep, spread = draw(2, 18, 2, 4), np.zeros((2, 2, 6, 12), draw.dtype)
    for c, y, x in np.ndindex(2, 3, 3):
        spread[:, c, y::3, x::3] = deep[:, (c * 3 + y) * 3 + x if attributes.get("Order") else (y * 3 + x) * 2 + c]
    return *(([deep], [spread]) if kind.name.startswith("DEPTH") else ([spread], [deep])), attributes | {"BlockSize": 3}


@case(dml.ReverseSubsequencesDesc, types=EVERY_TYPE)
def reverse_subsequences(kind, draw):
    x, lengths = draw(3, 6, 4), draw(3, 1, 4, dtype=draw.choice(["uint32", "uint64"]))
    result = x.copy()
    for (a, _, b), length in np.ndenumerate(lengths):
        result[a, :length, b] = x[a, :length, b][::-1]
    return [x, lengths], [result], {"Axis": 1}


@case(dml.FillValueConstantDesc, dml.FillValueSequenceDesc, types=EVERY_TYPE)
def fills(kind, draw):
    start = 2**63 + 1 if draw.dtype == np.uint64 else -3
    if kind is dml.FillValueConstantDesc:
        return [], [np.full((3, 50), start, draw.dtype)], {"ValueDataType": draw.data_type, "Value": start}
    result = np.array(start, draw.dtype) + (np.arange(150).reshape(3, 50) * 2).astype(draw.dtype)
    return [], [result], {"ValueDataType": draw.data_type, "ValueStart": start, "ValueDelta": 2}


@case(dml.DiagonalMatrixDesc, dml.DiagonalMatrix1Desc, types=EVERY_TYPE * 2)
def diagonals(kind, draw):
    x, diagonal = draw(2, 5, 6), np.arange(6) - np.arange(5)[:, None]
    if kind is dml.DiagonalMatrixDesc:
        return [], [np.where(diagonal == -1, 2.5, x * 0).astype(x.dtype)], {"Offset": -1, "Value": 2.5}
    begin, end = draw.choice([(-1, 2), (2, -1), (-(2**31), 1)])
    is_filled, given = (diagonal >= min(begin, end)) & (diagonal < max(begin, end)), draw.choice([x, None])
    attributes = {"ValueDataType": draw.data_type, "Value": 7, "DiagonalFillBegin": begin, "DiagonalFillEnd": end}
    return [given], [np.where(is_filled ^ (begin > end), 7, x * (given is not None))], attributes


def philox_block(counter, key):
    words, key = [counter >> shift & 0xFFFFFFFF for shift in (0, 32, 64, 96)], list(key)
    for _ in range(10):
        (high0, low0), (high1, low1) = divmod(0xD2511F53 * words[0], 2**32), divmod(0xCD9E8D57 * words[2], 2**32)
        words = [high1 ^ words[1] ^ key[0], low1, high0 ^ words[3] ^ key[1], low0]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return words


assert philox_block(0, (0, 0)) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


@case(dml.RandomGeneratorDesc, types=["uint32"] * 3)
def random_bits(kind, draw):
    counter, key = draw.choice([0, 2**96 - 5, 2**128 - 9]), draw.full_range(2).tolist()

    def state(counter):
        return np.array([[[[*(counter >> shift & 0xFFFFFFFF for shift in (0, 32, 64, 96)), *key]]]], np.uint32)

    words = np.array([philox_block(counter + block, key) for block in range(27)], np.uint32).ravel()
    return [state(counter)], [words[:105].reshape(1, 3, 5, 7), state(counter + 27)], {}


def positions(draw, size, *shape):
    return draw(*shape, low=-size, high=size - 1, dtype=draw.choice(INDICES))


@case(dml.GatherDesc, types=EVERY_TYPE)
def gather(kind, draw):
    x, indices = draw(1, 3, 5, 4), positions(draw, 5, 1, 1, 2, 6)
    return [x, indices], [x[0].take(indices[0, 0].astype(int), 1)], {"Axis": 2, "IndexDimensions": 2}


@case(dml.GatherElementsDesc, dml.ScatterDesc, types=EVERY_TYPE)
def along_an_axis(kind, draw):
    x, indices, updates = draw(3, 5, 18), positions(draw, 5, 3, 4, 18), draw(3, 4, 18)
    if kind is dml.GatherElementsDesc:
        return [x, indices], [np.take_along_axis(x, indices.astype(int), 1)], {"Axis": 1}
    result = x.copy()
    for (a, b, c), index in np.ndenumerate(indices):
        result[a, index, c] = updates[a, b, c]
    return [x, indices, updates], [result], {"Axis": 1}


@case(dml.GatherNdDesc, dml.GatherNd1Desc, dml.ScatterNdDesc, types=EVERY_TYPE)
def by_tuples(kind, draw):
    x, indices = draw(1, 4, 4, 4, 3), positions(draw, 4, 1, 1, 4, 2, 2)
    where, counts = (
        tuple(np.moveaxis(indices[0, 0].astype(int), -1, 0)),
        {"InputDimensionCount": 4, "IndicesDimensionCount": 3},
    )
    if kind is dml.GatherNdDesc:
        return [x, indices], [x[0][where][None]], counts
    if kind is dml.GatherNd1Desc:
        return [x, indices], [x[0][(np.arange(4)[:, None], *where)][None, None]], counts | {"BatchDimensionCount": 1}
    updates, result = draw(1, 4, 2, 4, 3), x.copy()
    result[0][where] = updates[0]
    return [x, indices, updates], [result], counts


@case(dml.OneHotDesc, types=[*EVERY_TYPE, SIGNED[1], UNSIGNED[0]])
def one_hot(kind, draw):
    indices, values = draw(3, 1, 4, low=-5, high=7, dtype=draw.choice(INDICES)), draw(1, 2, 1)
    is_hot = np.where(indices.astype(int) < 0, indices.astype(int) + 5, indices) == np.arange(5)[:, None]
    return [indices, values], [values.ravel()[is_hot.astype(int)]], {"Axis": 1}
