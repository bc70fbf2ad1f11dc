"""Trains a small convolutional classifier with DirectML operators alone. Needs scikit-learn, for the data.

The forward pass, the gradients and Adam are one compiled graph, dispatched once a step.
"""

import sys

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import directrix.directml as dml

BATCH, FILTERS, EPOCHS = 50, 16, 20
FLOAT, TRANSPOSE = dml.TensorDataType.FLOAT32, dml.MatrixTransform.TRANSPOSE
SHAPES = [(FILTERS, 1, 3, 3), (1, FILTERS, 1, 1), (FILTERS * 16, 10), (1, 10)]
SAME = {"start_padding": [1, 1], "end_padding": [1, 1]}


def channels_as_batch(x):
    """A view with the first two axes swapped, which turns a convolution into its own gradient by the filter."""
    n, c, h, w = x.get_output_desc().sizes
    return dml.reinterpret(x, FLOAT, [c, n, h, w], [h * w, c * h * w, w, 1])


def build(device):
    """Inputs: pictures, labels, the step, then each parameter and its two moments. Outputs: guesses, then those."""
    graph = dml.GraphBuilder(device)
    descs = [
        dml.TensorDesc(FLOAT, [BATCH, 1, 8, 8]),
        dml.TensorDesc(FLOAT, [BATCH, 10]),
        dml.TensorDesc(dml.UINT32, [1]),
    ]
    descs += [dml.TensorDesc(FLOAT, shape) for shape in SHAPES for _ in range(3)]
    pictures, labels, step, *state = (dml.input_tensor(graph, index, desc) for index, desc in enumerate(descs))
    filters, filter_bias, weights, bias = state[::3]

    features = dml.convolution(pictures, filters, filter_bias, **SAME, fused_activation=dml.ActivationReluDesc())
    pooled = dml.max_pooling(features, [2, 2], [2, 2]).values
    flat = dml.reinterpret(pooled, FLOAT, [BATCH, FILTERS * 16])
    scores = dml.gemm(flat, weights, dml.reinterpret(bias, FLOAT, [BATCH, 10], [0, 1]))

    by_scores = (dml.activation_softmax(scores) - labels) / BATCH
    by_pooled = dml.reinterpret(dml.gemm(by_scores, weights, trans_b=TRANSPOSE), FLOAT, pooled.get_output_desc().sizes)
    by_features = dml.max_pooling_grad(features, by_pooled, strides=[2, 2], window_size=[2, 2])
    by_features = dml.activation_relu_grad(features, by_features)
    by_filters = dml.convolution(channels_as_batch(pictures), channels_as_batch(by_features), **SAME)
    gradients = [
        channels_as_batch(by_filters),
        dml.reduce(by_features, dml.ReduceFunction.SUM, [0, 2, 3]),
        dml.gemm(flat, by_scores, trans_a=TRANSPOSE),
        dml.reduce(by_scores, dml.ReduceFunction.SUM, [0]),
    ]
    outputs = [dml.argmax(scores, [1])]
    for at, gradient in enumerate(gradients):
        outputs += dml.adam_optimizer(*state[3 * at : 3 * at + 3], gradient, step, learning_rate=0.01)
    return graph.build(dml.ExecutionFlags.NONE, outputs)


def main(device_name: str | None = None) -> float:
    data, generator, device = load_digits(), np.random.default_rng(0), dml.Device(name=device_name)
    images = (data.images[:, None] / 16).astype(np.float32)
    train_x, test_x, train_y, test_y = train_test_split(images, data.target, test_size=9 * BATCH, random_state=0)
    model = build(device)

    pictures, labels = np.zeros((BATCH, 1, 8, 8), np.float32), np.zeros((BATCH, 10), np.float32)
    step, guesses = np.zeros(1, np.uint32), np.zeros(BATCH, np.uint32)
    start = [np.float32(generator.normal(0, spread, shape)) for shape in SHAPES for spread in (0.1, 0, 0)]
    # A graph's outputs may not overlap its inputs, so two sets of buffers take turns.
    first, second = ([device.create_buffer(values) for values in start] for _ in range(2))
    tables = [
        model.bind([pictures, labels, step, *old], [guesses, *new]) for old, new in ((first, second), (second, first))
    ]

    for _ in range(EPOCHS):
        order = generator.permutation(len(train_x))
        for batch in order[: len(order) // BATCH * BATCH].reshape(-1, BATCH):
            pictures[:], labels[:] = train_x[batch], np.eye(10)[train_y[batch]]
            step += 1
            tables[0].dispatch()
            tables.reverse()

    correct = 0
    for batch_x, batch_y in zip(np.split(test_x, 9), np.split(test_y, 9), strict=True):
        pictures[:] = batch_x
        tables[0].dispatch()  # Without taking turns, the update goes unused.
        correct += (guesses == batch_y).sum()
    print(f"{device}: {step[0]} steps, accuracy on held-out digits {correct / len(test_y):.1%}")
    return correct / len(test_y)


if __name__ == "__main__":
    main(*sys.argv[1:2])
