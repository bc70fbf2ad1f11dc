"""Random picture networks against ONNX Runtime, large enough for tiles, and at a second size for size-generic code."""

import numpy as np
import pytest
from onnx_models import from_text, onnx_runtime
from programs import relative_error

import directrix


class Network:
    """Each layer takes the name of a tensor with `channels`, and gives the name of the next."""

    def __init__(self, seed):
        self.random, self.lines, self.weights = np.random.default_rng(seed), [], {}
        self.channels = self.inputs = self.pick(1, 3, 8, 24, 40, 64)
        x = "x"
        for _ in range(self.pick(1, 2, 3, 4)):
            x = getattr(self, self.pick(*LAYERS))(x)
        text = f"(float[n, {self.inputs}, h, w] x) => (float[?, ?, ?, ?] y) {{ {' '.join(self.lines)} y = Neg({x}) }}"
        self.proto = from_text(text, **self.weights)

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def node(self, operator, *inputs):
        names = []
        for each in inputs:
            names.append(each if isinstance(each, str) else f"w{len(self.weights)}")
            self.weights |= {} if isinstance(each, str) else {names[-1]: each}
        self.lines.append(f"t{len(self.lines)} = {operator}({', '.join(names)})")
        return f"t{len(self.lines) - 1}"

    def filters(self, *shape):
        return self.random.standard_normal(shape, np.float32) / np.float32(np.prod(shape[1:]) ** 0.5)

    def convolution(self, x, groups=1, filters=None):
        taps, stride, dilation = self.pick(1, 1, 3, 3, 5, 7), self.pick(1, 1, 2), self.pick(1, 1, 1, 2)
        weights = self.filters(filters or self.pick(1, 3, 8, 16, 24, 40, 68), self.channels // groups, taps, taps)
        pads, self.channels = [taps // 2 * dilation] * 4, len(weights)
        if self.pick(0, 0, 1):
            x, pads = self.node("Pad", x, np.array([0, 0, *pads[:2]] * 2)), [0] * 4
        settings = f"group = {groups}, pads = {pads}, strides = {[stride] * 2}, dilations = {[dilation] * 2}"
        return self.node(f"Conv<{settings}>", x, weights, self.filters(len(weights)))

    def depthwise(self, x):
        return self.convolution(x, self.channels, self.channels * self.pick(1, 1, 2))

    def groups(self):
        return self.pick(*(count for count in (1, 2, 4, 8) if self.channels % count == 0))

    def shuffled(self, x):
        groups = self.groups()
        x = self.convolution(x, groups, groups * self.pick(3, 8, 24))
        sizes = self.node("Shape<start = 2>", x)
        split = self.node("Reshape", x, self.node("Concat<axis = 0>", np.array([0, groups, -1]), sizes))
        return self.node("Reshape", self.node("Transpose<perm = [0, 2, 1, 3, 4]>", split), self.node("Shape", x))

    def transposed(self, x):
        taps, filters = self.pick(2, 3, 4), self.pick(3, 16, 24)
        weights, self.channels = self.filters(self.channels, filters, taps, taps), filters
        return self.node(f"ConvTranspose<strides = [2, 2], pads = {[taps // 3] * 4}>", x, weights)

    def pooling(self, x):
        taps, stride = self.pick(2, 3, 7, 9), self.pick(1, 2, 5)
        settings = f"kernel_shape = {[taps] * 2}, strides = {[stride] * 2}, pads = {[taps // 2] * 4}"
        return self.node(f"{self.pick('MaxPool', 'AveragePool')}<{settings}>", x)

    def group_norm(self, x):
        ones = np.ones(groups := self.groups(), np.float32)
        rows = self.node("InstanceNormalization", self.node("Reshape", x, np.array([0, groups, -1])), ones, ones)
        return self.node("Reshape", rows, self.node("Shape", x))

    def resized(self, x):
        return self.node(f'Resize<mode = "{self.pick("linear", "nearest")}">', x, "", np.float32([1, 1, 2, 2]))

    def joined(self, x):
        self.channels *= 2
        return self.node("Concat<axis = 1>", self.node("Mul", x, self.node("Sigmoid", x)), x)

    def softmax(self, x):
        return self.node(f"{self.pick('Softmax', 'LogSoftmax')}<axis = {self.pick(1, 2, 3)}>", x)


LAYERS = ["convolution"] * 3 + ["depthwise"] * 2
LAYERS += ["shuffled", "transposed", "pooling", "group_norm", "resized", "joined", "softmax"]


@pytest.mark.seeds(20)
def test_random_networks(seed, device_name):
    network = Network(seed)
    model = directrix.load(network.proto, device_name, network.pick(1, 3))
    for batch in (1, 2)[: 1 + seed % 2]:
        x = network.random.standard_normal((batch, network.inputs, *network.random.integers(17, 130, 2)), np.float32)
        assert relative_error(model.run({"x": x})["y"], onnx_runtime(network.proto, {"x": x})[0]) < 3e-5
