"""Trains digits.onnx and draws seven.png. Needs scikit-learn.

The data ships with scikit-learn: Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak.
"""

from pathlib import Path

import numpy as np
import onnx
from PIL import Image, ImageDraw
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

HERE = Path(__file__).parent

# The data counts the inked pixels in each 4 x 4 cell of a 32 x 32 picture, so the model does the same.
GRAPH = """
<ir_version: 9, opset_import: ["": 18], doc_string: "Reads one dark digit that fills a light picture.">
digits (float[n, 1, 32, 32] picture) => (int64[n] digit, float[n, 10] probabilities) <float white = {255}> {
    darkness = Sub(white, picture)
    ink = Div(darkness, white)
    cells = AveragePool<kernel_shape = [4, 4], strides = [4, 4]>(ink)
    features = Flatten(cells)
    summed = Gemm(features, weights0, bias0)
    hidden = Relu(summed)
    scores = Gemm(hidden, weights1, bias1)
    probabilities = Softmax(scores)
    digit = ArgMax<axis = 1, keepdims = 0>(scores)
}
"""

features, labels = load_digits(return_X_y=True)
train_x, test_x, train_y, test_y = train_test_split(features / 16, labels, random_state=0)
network = MLPClassifier((64,), max_iter=1000, random_state=0).fit(train_x, train_y)
print(f"accuracy on held-out digits: {network.score(test_x, test_y):.1%}")

model = onnx.parser.parse_model(GRAPH)
for layer, (weights, bias) in enumerate(zip(network.coefs_, network.intercepts_, strict=True)):
    for name, values in ((f"weights{layer}", weights), (f"bias{layer}", bias)):
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))
onnx.checker.check_model(model, full_check=True)
onnx.save(model, HERE / "digits.onnx")

picture = Image.new("L", (128, 128), "white")
pen = ImageDraw.Draw(picture)
pen.line([(34, 12), (98, 12), (52, 126)], "black", width=20, joint="curve")
pen.line([(40, 68), (104, 64)], "black", width=18)
picture.save(HERE / "seven.png")
