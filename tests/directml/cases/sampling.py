"""Resampling and regions of interest, one output at a time in NumPy."""

import math

import numpy as np
from harness import FLOATS, Exact, case, derivative, wide

import directrix.directml as dml


def weights_at(position, size, method, stretch=1):
    weights = np.zeros(size)
    for pixel in range(math.floor(position) - 9, math.floor(position) + 10):
        nearest = {"nearest": math.floor(position + 0.5), "floor": math.floor(position), "ceil": math.ceil(position)}
        weights[min(max(pixel, 0), size - 1)] += (
            max(1 - abs(pixel - position) * stretch, 0) if method == "linear" else pixel == nearest[method]
        )
    return weights / weights.sum()


def resampled(x, sizes, scales, offsets, method, is_antialiased=False):
    for axis, (size, scale, before, after) in enumerate(zip(sizes, scales, *offsets, strict=True)):
        stretch = scale if is_antialiased and scale < 0.5 else 1
        matrix = np.array(
            [weights_at((at - after) / scale - before, x.shape[axis], method, stretch) for at in range(size)]
        )
        x = np.moveaxis(np.tensordot(matrix, x, (1, axis)), 0, axis)
    return x


RESAMPLERS = (dml.ResampleDesc, dml.Resample1Desc, dml.Resample2Desc, dml.Resample3Desc)


@case(*RESAMPLERS, types=[*FLOATS * 2, "uint8"])
@case(dml.ResampleGradDesc, dml.ResampleGrad1Desc, types=FLOATS * 2)
def resampling(kind, draw):
    x, sizes, scales = draw(1, 2, 9, 3, high=100 if not draw.is_float else None), (2, 2, 3, 14), (2, 1, 0.25, 4)
    attributes, offsets = {"InterpolationMode": draw.choice([0, 1]), "Scales": scales}, ([0.5] * 4, [-0.5] * 4)
    fields, method = kind.__dataclass_fields__, "nearest"
    if "InputPixelOffsets" in fields:
        offsets = ([0.5, 0, 0.25, 0.125], [-0.5, 0, -0.25, 0.5])
        attributes |= {"InputPixelOffsets": offsets[0], "OutputPixelOffsets": offsets[1]}
    if "RoundingDirection" in fields:
        attributes["RoundingDirection"] = draw.choice([0, 1])
        method = ["ceil", "floor"][attributes["RoundingDirection"]]
    attributes |= {"Antialiased": True} if "Antialiased" in fields else {}

    def forward(x):
        return resampled(
            x, sizes, scales, offsets, "linear" if attributes["InterpolationMode"] else method, "Antialiased" in fields
        )

    if "GRAD" in kind.name:
        gradient = draw(*sizes)
        return [gradient], [derivative(forward, x, gradient, step=1)], attributes
    return [x], [forward(wide(x)) if draw.is_float else Exact(np.rint(forward(x)).astype(x.dtype), slack=1)], attributes


@case(dml.Upsample2DDesc, types=FLOATS * 2)
def upsampling(kind, draw):
    x, mode = draw(2, 3, 4, 5), draw.choice([0, 1])
    result = (
        resampled(wide(x), (2, 3, 12, 10), (1, 1, 3, 2), ([0.5] * 4, [-0.5] * 4), "linear")
        if mode
        else x.repeat(3, 2).repeat(2, 3)
    )
    return [x], [result], {"ScaleSize": dml.Size2D(2, 3), "InterpolationMode": mode}


@case(dml.RoiPoolingDesc)
def roi_pooling(kind, draw):
    x, boxes = (
        draw(2, draw.choice([3, 19]), 9, 11),
        np.array([[0, 0, 0, 20, 16], [1, 4.5, 2.5, 9.5, 14.5], [1, 14, 10, 60, 30], [0, 6, 6, 6, 6]], draw.dtype),
    )
    result = np.zeros((4, x.shape[1], 2, 3))
    for box, row, column in np.ndindex(4, 2, 3):
        left, top, right, bottom = np.rint(wide(boxes[box, 1:]) / 2).astype(int)
        height, width = bottom - top + 1, right - left + 1
        part = x[int(boxes[box, 0]), :, top + row * height // 2 : top - (-(row + 1) * height // 2)]
        part = part[..., left + column * width // 3 : left - (-(column + 1) * width // 3)]
        result[box, :, row, column] = part.max((1, 2)) if part.size else 0
    return [x, boxes[None, None]], [result], {"SpatialScale": 0.5, "PooledSize": dml.Size2D(3, 2)}


def aligned(x, boxes, owners, bins, settings):
    corners, result = settings.get("AlignRegionsToCorners", False), np.zeros((len(boxes), x.shape[1], *bins))
    for box, owner in enumerate(owners):
        matrices, insides = [], []
        for axis, scale in ((1, settings["SpatialScaleY"]), (0, settings["SpatialScaleX"])):
            low, high, size, count = (
                boxes[box, axis] * scale,
                boxes[box, axis + 2] * scale,
                x.shape[3 - axis],
                bins[1 - axis],
            )
            samples = count * int(
                np.clip(
                    math.ceil(abs(high - low) / count),
                    settings["MinimumSamplesPerOutput"],
                    settings["MaximumSamplesPerOutput"],
                )
            )
            steps = np.arange(samples) - settings.get("OutputPixelOffset", -0.5)
            positions = low + steps * (high - low) / (samples - corners) - settings.get("InputPixelOffset", 0.5)
            matrices.append(
                np.array(
                    [weights_at(at, size, "linear" if settings["InterpolationMode"] else "nearest") for at in positions]
                )
            )
            insides.append((positions >= corners - 1) & (positions <= size - corners))
        values = np.where(
            np.outer(*insides), matrices[0] @ x[owner] @ matrices[1].T, settings.get("OutOfBoundsInputValue", 0)
        )
        values = values.reshape(x.shape[1], bins[0], -1, bins[1], values.shape[2] // bins[1])
        result[box] = (
            values.max((2, 4)) if settings["ReductionFunction"] == dml.ReduceFunction.MAX else values.mean((2, 4))
        )
    return result


@case(dml.RoiAlignDesc, dml.RoiAlign1Desc, dml.RoiAlignGradDesc, types=FLOATS * 4)
def roi_align(kind, draw):
    # Many channels become the lanes of vectors.
    x, owners = draw(2, 2 if "GRAD" in kind.name else draw.choice([2, 19]), 5, 6), np.array([1, 0, 1], np.uint32)
    boxes = np.array([[1.1, 0.3, 9.3, 4.1], [8.3, 3.9, 1.7, 1.3], [4.7, 2.1, 15.1, 7.7]], draw.dtype)
    settings = {
        "ReductionFunction": dml.ReduceFunction[draw.choice(["AVERAGE", "MAX"])],
        "InterpolationMode": draw.choice([0, 1, 1]),
        "SpatialScaleX": 0.5,
        "SpatialScaleY": 1,
        "MinimumSamplesPerOutput": draw.choice([1, 2]),
        "MaximumSamplesPerOutput": draw.choice([2, 2**32 - 1]),
    }
    if kind is not dml.RoiAlignDesc:
        settings |= {
            "InputPixelOffset": 0.25,
            "OutputPixelOffset": -0.125,
            "AlignRegionsToCorners": draw.choice([False, True]),
        }
    if "GRAD" not in kind.name:
        settings["OutOfBoundsInputValue"] = -1.5
        return [x, boxes, owners], [aligned(wide(x), wide(boxes), owners, (2, 3), settings)], settings
    gradient = draw(3, 2, 2, 3)
    by_image = derivative(lambda x: aligned(x, wide(boxes), owners, (2, 3), settings), x, gradient)
    by_box = derivative(lambda boxes: aligned(wide(x), boxes, owners, (2, 3), settings), boxes, gradient)
    return [x, gradient, boxes, owners], [by_image, by_box], settings
