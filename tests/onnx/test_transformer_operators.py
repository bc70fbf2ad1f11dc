"""Transformer operators with random attributes, against ONNX Runtime and onnx.reference.

Each model runs on three sets of sizes: the first compiles for itself, the second generically, and the third not at all.
"""

import numpy as np
import onnxruntime
import pytest
from classical import reference
from onnx import helper
from onnx_models import onnx_runtime, single_node
from packaging.version import Version
from programs import relative_error

import directrix

MICROSOFT = "com.microsoft"
# Batch, new tokens, past tokens.
SIZES = [(2, 3, 4), (3, 2, 6), (4, 6, 9)]


class Draw:
    def __init__(self, seed):
        self.generator = np.random.default_rng(seed)

    def __call__(self, *shape):
        return self.generator.standard_normal(shape, np.float32)

    def one_of(self, *options):
        return options[self.generator.integers(len(options))]

    def flags(self, count):
        return self.generator.integers(0, 2, count).tolist()

    def integers(self, low, high, *shape, dtype=np.int32):
        return self.generator.integers(low, high, shape, dtype, endpoint=True)


@pytest.fixture
def draw(seed):
    return Draw(seed)


def model_of(kind, inputs, outputs=1, domain="", opset=23, free=(), **attributes):
    """`inputs` are arrays or None. Those of the first's type give `outputs` theirs, unless that lists types."""
    named = {f"x{at}": value for at, value in enumerate(inputs)}
    types = [inputs[0].dtype] * outputs if isinstance(outputs, int) else outputs
    proto, feeds = single_node(kind, named, outputs=types, free=free or list(named), opset=opset, **attributes)
    proto.graph.node[0].domain = domain
    while not proto.graph.node[0].input[-1]:
        proto.graph.node[0].input.pop()
    proto.opset_import.extend(helper.make_opsetid(name, 1) for name in (MICROSOFT, "ai.onnx.preview"))
    return proto, feeds


@pytest.fixture
def agree(device_name):
    def check(kind, inputs, *arguments, sizes=SIZES, oracle=onnx_runtime, trim=lambda y, _: y, **attributes):
        """`inputs(*sizes)` gives the node's inputs. `trim` drops what is unspecified from its outputs."""
        model = None
        for call in sizes:
            arrays = inputs(*call)
            proto, feeds = model_of(kind, arrays, *arguments, **attributes)
            model = model or directrix.load(proto, device_name)
            results = list(model.run(feeds).values()), oracle(proto, feeds)
            for found, expected in zip(*(trim(each, arrays) for each in results), strict=True):
                np.testing.assert_allclose(found, expected, 1e-4, 1e-5, strict=True)
        assert model.compilations <= 2

    return check


@pytest.mark.seeds(6)
def test_attention(draw, agree):
    groups, share, size, value_size = draw.one_of(1, 2), draw.one_of(1, 3), draw.one_of(4, 16), draw.one_of(4, 5)
    is_joined, is_causal, is_short, has_rows = draw.flags(4)
    cache, mask_type = draw.one_of("none", "past", "lengths"), draw.one_of(None, bool, np.float32)

    def inputs(batch, length, past):
        def part(heads, tokens, width):
            return draw(batch, tokens, heads * width) if is_joined else draw(batch, heads, tokens, width)

        total = length + past
        keys = length if cache == "past" else total
        mask = draw(*[batch, 1] * has_rows, length, total - is_short)
        return [
            part(groups * share, length, size),
            *(part(groups, keys, width) for width in (size, value_size)),
            mask_type and (mask > 0 if mask_type is bool else mask),
            *(draw(batch, groups, past, width) if cache == "past" else None for width in (size, value_size)),
            draw.integers(0, total - 1, batch, dtype=np.int64) if cache == "lengths" else None,
        ]

    agree(
        "Attention",
        inputs,
        1 if cache == "lengths" else 4,
        opset=25,
        oracle=reference,
        is_causal=is_causal,
        left_window_size=draw.one_of(-1, 0, 2),
        right_window_size=draw.one_of(-1, 1),
        softcap=draw.one_of(0.0, 1.5),
        scale=draw.one_of(None, 0.3),
        qk_matmul_output_mode=draw.one_of(0, 1, 2, 3),
        **({"q_num_heads": groups * share, "kv_num_heads": groups} if is_joined else {}),
    )


def test_attention_ignores_what_lies_past_the_end_of_a_cache(device_name):
    draw = Draw(0)
    query, key, value = draw(1, 2, 1, 4), draw(1, 2, 6, 4), draw(1, 2, 6, 4)
    (expected,) = reference(*model_of("Attention", [query, key[:, :, :4], value[:, :, :4]]))
    key[:, :, 4:] = value[:, :, 4:] = np.nan
    proto, feeds = model_of("Attention", [query, key, value, None, None, None, np.array([4])], opset=24)
    np.testing.assert_allclose(directrix.load(proto, device_name).run(feeds)["y0"], expected, 1e-5, 1e-6)


@pytest.mark.seeds(2)
@pytest.mark.parametrize("domain", ["", MICROSOFT])
def test_rotary_embedding(domain, draw, agree):
    is_joined, interleaved, has_ids = draw.flags(3)
    heads, size, width = 3, 8, draw.one_of(0, 4)

    def inputs(batch, length, past):
        x = draw(batch, length, heads * size) if is_joined else draw(batch, heads, length, size)
        ids = draw.integers(0, 19, batch, length, dtype=np.int64)
        tables = list(draw(2, *((20,) if has_ids or domain else (batch, length)), (width or size) // 2))
        return [x, ids if has_ids else np.array([past]), *tables] if domain else [x, *tables, ids if has_ids else None]

    agree("RotaryEmbedding", inputs, 1, domain, interleaved=interleaved, num_heads=heads, rotary_embedding_dim=width)


@pytest.mark.seeds(1)
@pytest.mark.parametrize("mode", ["linear", "circular"])
def test_tensor_scatter(mode, draw, agree):
    axis = draw.one_of(1, -2)

    def inputs(batch, length, past):
        cache, update = (np.moveaxis(draw(batch, tokens, 2, 3), 1, axis).copy() for tokens in (length + past, length))
        return [cache, update, draw.integers(0, past if mode == "linear" else 40, batch, dtype=np.int64)]

    agree("TensorScatter", inputs, opset=24, oracle=reference, axis=axis, mode=mode)


@pytest.mark.seeds(3)
def test_causal_conv_with_state(draw, agree):
    taps, dilation, (has_bias, has_state) = draw.one_of(1, 2, 4), draw.one_of(1, 3), draw.flags(2)

    def inputs(batch, length, _):
        state = draw(batch, 5, (taps - 1) * dilation)
        return [draw(batch, 5, length), draw(5, 1, taps), draw(5) if has_bias else None, state if has_state else None]

    attributes = {"dilation": dilation, "activation": draw.one_of("none", "silu")}
    agree("CausalConvWithState", inputs, 2, opset=29, oracle=reference, **attributes)


@pytest.mark.seeds(1)
@pytest.mark.parametrize("rule", ["linear", "gated_delta"])
def test_linear_attention(rule, draw, agree):
    def inputs(batch, length, _):
        decay, beta = -abs(draw(batch, length, 2)), draw(batch, length, 2) / 4
        parts = (draw(batch, length, width) / 2 for width in (16, 8, 6))
        return [*parts, draw(batch, 2, 4, 3), decay if "gated" in rule else None, beta if "delta" in rule else None]

    agree("LinearAttention", inputs, 2, opset=29, oracle=reference, q_num_heads=4, kv_num_heads=2, update_rule=rule)


@pytest.mark.seeds(1)
@pytest.mark.parametrize("transposed", [0, 1])
def test_grouped_matmul(transposed, draw, agree):
    def inputs(selections, tokens, _):
        weights = draw(5, 20, 7) if transposed else draw(5, 7, 20)
        return [draw(tokens, 7), weights, draw.integers(0, 4, tokens, selections), draw(5, 20)]

    agree("GroupedMatMul", inputs, opset=29, oracle=reference, transB=transposed)


@pytest.mark.seeds(1)
def test_flex_attention(draw, agree):
    def inputs(batch, length, past):
        return [draw(batch, 4, length, 8), draw(batch, 2, past, 8), draw(batch, 2, past, 3)]

    ends = ([helper.make_tensor_value_info(name, 1, None)] for name in "ab")
    squash = helper.make_graph([helper.make_node("Tanh", ["a"], ["b"])], "squash", *ends)
    agree("FlexAttention", inputs, 1, "ai.onnx.preview", opset=26, oracle=reference, score_mod=squash)


def padding(draw, kind, batch, length, total):
    """No sequence is all padding, which would leave its weights to rounding."""
    if kind in ("ends", "ends and starts"):
        ends = draw.integers(2, total, batch)
        return ends if kind == "ends" else np.concatenate([ends, draw.integers(0, 1, batch)])
    flags = draw.integers(0, 1, batch, *[length] * (kind == "pairs"), total)
    flags[..., 0] = 1
    return kind and flags


@pytest.mark.seeds(4)
def test_microsoft_attention(draw, agree):
    has_past, has_scores, is_causal = draw.flags(3)
    mask = draw.one_of(None, "keys", "pairs", "ends", "ends and starts")
    widths = [8, 8, 8 if has_past else 6]

    def inputs(batch, length, past):
        total = length + past * has_past
        return [
            draw(batch, length, 5),
            draw(5, sum(widths)),
            draw(sum(widths)),
            padding(draw, mask, batch, length, total),
            draw(2, batch, 2, past, 4) if has_past else None,
            draw(1, 2, length, total) if has_scores and not has_past else None,
        ]

    attributes = {"scale": draw.one_of(None, 0.1), "mask_filter_value": draw.one_of(None, -2.0)}
    attributes |= {
        "num_heads": 2,
        "qkv_hidden_sizes": widths,
        "unidirectional": is_causal * (mask != "ends and starts"),
    }
    agree("Attention", inputs, 1 + has_past, MICROSOFT, **attributes)


@pytest.mark.seeds(4)
def test_multi_head_attention(draw, agree):
    has_bias, has_scores, is_causal = draw.flags(3)
    form, mask = draw.one_of("self", "past", "cross", "cached"), draw.one_of(None, "keys", "pairs", "ends")

    def inputs(batch, length, past):
        total = {"self": length, "past": length + past}.get(form, past)
        keys = length if form == "past" else total
        return [
            draw(batch, length, 8),
            *(draw(batch, 2, keys, 4) if form == "cached" else draw(batch, keys, 8) for _ in range(2)),
            draw(24) if has_bias else None,
            padding(draw, mask, batch, length, total),
            draw(batch, 1, length, total) if has_scores else None,
            *(draw(batch, 2, past, 4) if form == "past" else None for _ in range(2)),
        ]

    attributes = {"num_heads": 2, "scale": draw.one_of(None, 0.1), "unidirectional": is_causal * (form in "self past")}
    agree("MultiHeadAttention", inputs, 3 if form == "past" else 1, MICROSOFT, **attributes)


@pytest.mark.seeds(1)
@pytest.mark.parametrize("stacked", [2, 3])
def test_multi_head_attention_on_stacks(stacked, draw, device_name):
    parts = draw(3, 2, 5, 8)
    (expected,) = onnx_runtime(*model_of("MultiHeadAttention", list(parts), 1, MICROSOFT, num_heads=2))
    stack = np.stack(parts[-stacked:].reshape(stacked, 2, 5, 2, 4), 3)
    proto, feeds = model_of("MultiHeadAttention", [*parts[:-stacked], stack], 1, MICROSOFT, num_heads=2)
    np.testing.assert_allclose(directrix.load(proto, device_name).run(feeds)["y0"], expected, 1e-4, 1e-5)


@pytest.mark.seeds(1)
def test_multi_head_attention_on_beams_in_a_shared_cache(draw, agree):
    def inputs(batch, _, past):
        caches, beams = draw(2, 2 * batch, 2, 12, 4), draw.integers(0, 1, batch, 2, 12)
        return [*draw(3, 2 * batch, 1, 8), None, None, None, *caches, np.array([past], np.int32), beams]

    agree("MultiHeadAttention", inputs, 3, MICROSOFT, num_heads=2, trim=lambda results, _: results[:1])


@pytest.mark.seeds(2)
@pytest.mark.parametrize("step", ["prompt", "token", "chunk"])
def test_group_query_attention(step, draw, agree):
    is_packed, is_rotary, has_ids, has_scores, has_sinks, has_room = draw.flags(6)
    heads, groups, size = 4, draw.one_of(1, 2), 16 * draw.one_of(1, 2)

    def inputs(batch, length, past):
        batch, length = 1 if step == "chunk" else batch, 1 if step == "token" else length
        past *= step != "prompt"
        total, parts = past + length, [draw(batch, length, count * size) for count in (heads, groups, groups)]
        ends = np.append(draw.integers(1, total, batch - 1), np.int32(total))
        return [
            *([np.concatenate(parts, 2), None, None] if is_packed else parts),
            *draw(2, batch, groups, 20 if has_room else past, size),
            ends - 1,
            np.array(total, np.int32),
            *(draw(2, 24, 8) if is_rotary else [None, None]),
            draw.integers(0, 23, batch, length, dtype=np.int64) if is_rotary and has_ids else None,
            draw(batch, 1, length, total) if has_scores else None,
            draw(heads) if has_sinks else None,
        ]

    def trim(results, arrays):
        (y, *caches), ends = results, list(enumerate(arrays[5] + 1))
        return [y[row, :end] for row, end in ends] + [cache[row, :, :end] for cache in caches for row, end in ends]

    agree(
        "GroupQueryAttention",
        inputs,
        3,
        MICROSOFT,
        trim=trim,
        num_heads=heads,
        kv_num_heads=groups,
        do_rotary=is_rotary,
        rotary_interleaved=draw.one_of(0, 1),
        local_window_size=draw.one_of(-1, 2),
        scale=draw.one_of(None, 0.1),
        softcap=draw.one_of(0.0, 2.0),
        smooth_softmax=draw.one_of(0, 1),
    )


@pytest.mark.seeds(1)
@pytest.mark.skipif(Version(onnxruntime.__version__) < Version("1.32"), reason="needs ONNX Runtime 1.32 as its oracle")
def test_group_query_attention_on_padded_chunks(draw, agree):
    def inputs(batch, length, past):
        counts, parts = draw.integers(1, length, batch), (draw(batch, length, width) for width in (32, 16, 16))
        last = counts + draw.integers(0, past, batch) - 1
        return [*parts, *draw(2, batch, 1, 20, 16), last, np.array(20, np.int32), *[None] * 9, counts]

    def trim(results, arrays):
        return [results[0][row, :count] for row, count in enumerate(arrays[-1])]

    agree("GroupQueryAttention", inputs, 3, MICROSOFT, trim=trim, num_heads=2, kv_num_heads=1)


@pytest.mark.seeds(1)
def test_group_query_attention_normalises_heads(draw, device_name):
    query, key, value, weights = draw(1, 3, 32), draw(1, 3, 16), draw(1, 3, 16), draw(2, 16)
    rest = [value, None, None, np.array([2], np.int32), np.array(3, np.int32)]

    def normalised(x, weight):
        heads = x.reshape(1, 3, -1, 16)
        return (heads / np.sqrt(np.mean(heads**2, -1, keepdims=True) + 1e-6) * weight).reshape(x.shape)

    def node(inputs):
        return model_of("GroupQueryAttention", inputs, 3, MICROSOFT, num_heads=2, kv_num_heads=1)

    expected = onnx_runtime(*node([*map(normalised, (query, key), weights), *rest]))[0]
    proto, feeds = node([query, key, *rest, *[None] * 7, *weights])
    np.testing.assert_allclose(directrix.load(proto, device_name).run(feeds)["y0"], expected, 1e-4, 1e-5)


@pytest.mark.seeds(2)
@pytest.mark.parametrize("kind", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_skip_normalization(kind, draw, agree):
    is_shared, *given = draw.flags(2 if "Simplified" in kind else 3)

    def inputs(batch, length, _):
        skip = draw(1 if is_shared else batch, length, 20)
        return [draw(batch, length, 20), skip, draw(20), *(draw(20) if flag else None for flag in given)]

    agree(kind, inputs, 4, MICROSOFT, epsilon=draw.one_of(None, 0.1))


@pytest.mark.seeds(1)
@pytest.mark.parametrize("axis", [-1, 1])
@pytest.mark.parametrize(("kind", "outputs"), [("RMSNormalization", 1), ("SimplifiedLayerNormalization", 2)])
def test_rms_normalization(kind, outputs, axis, draw, agree):
    agree(kind, lambda *shape: [draw(*shape), draw(*shape[axis:])], outputs, axis=axis, epsilon=0.01)


@pytest.mark.seeds(3)
def test_embed_layer_normalization(draw, agree):
    has_segments, has_mask, has_positions = draw.flags(3)

    def inputs(batch, length, _):
        mask = (np.arange(length) < draw.integers(1, length, batch, 1)).astype(np.int32)
        return [
            draw.integers(0, 29, batch, length),
            draw.integers(0, 1, batch, length) if has_segments else None,
            *(draw(30, 6), draw(10, 6), draw(2, 6) if has_segments else None, draw(6), draw(6)),
            mask if has_mask else None,
            draw.integers(0, 9, 1, length) if has_positions else None,
        ]

    agree(
        "EmbedLayerNormalization", inputs, [np.float32, np.int32, np.float32], MICROSOFT, free=["x0", "x1", "x7", "x8"]
    )


@pytest.mark.seeds(1)
@pytest.mark.parametrize(
    ("kind", "biases", "attributes"),
    [("Gelu", 0, {}), ("FastGelu", 0, {}), ("FastGelu", 1, {}), ("BiasGelu", 1, {}), ("QuickGelu", 0, {"alpha": 1.2})],
)
def test_gelu(kind, biases, attributes, draw, agree):
    agree(kind, lambda *shape: [draw(*shape) * 3, *draw(biases, shape[-1])], 1, MICROSOFT, **attributes)


@pytest.mark.seeds(1)
@pytest.mark.parametrize(
    ("activation", "parameters"),
    [(None, None), ("Relu", None), ("LeakyRelu", [0.3]), ("Clip", [-0.5, 1.0]), ("HardSigmoid", [0.3, 0.4])],
)
def test_fused_conv(activation, parameters, draw, agree):
    def inputs(batch, height, width):
        addend = draw(batch, 4, height, width) if parameters else None
        return [draw(batch, 6, height, width), draw(4, 3, 3, 3), draw(4), addend]

    agree("FusedConv", inputs, 1, MICROSOFT, activation=activation, activation_params=parameters, group=2, pads=[1] * 4)


@pytest.mark.seeds(1)
@pytest.mark.parametrize(
    ("activation", "parameters"),
    [("Tanh", {}), ("Elu", {"alpha": 0.5}), ("Selu", {"alpha": 0.5, "gamma": 2.0})],
)
def test_fused_gemm(activation, parameters, draw, agree):
    tuning = {f"activation_{name}": value for name, value in parameters.items()}
    attributes = {"activation": activation, "alpha": 0.5, "beta": 2.0, "transB": 1, **tuning}
    agree("FusedGemm", lambda m, n, k: [draw(m, k), draw(n, k), draw(n)], 1, MICROSOFT, **attributes)


@pytest.mark.seeds(4)
def test_fused_matmul(draw, agree):
    flags = dict(zip(("transA", "transB", "transBatchA", "transBatchB"), draw.flags(4), strict=True))

    def operand(side, batch, *matrix):
        x = draw(batch, 2, *matrix[:: -1 if flags[f"trans{side}"] else 1])
        return np.moveaxis(x, -2, 0).copy() if flags[f"transBatch{side}"] else x

    def inputs(batch, rows, depth):
        return [operand("A", batch, rows, depth), operand("B", batch, depth, 7)]

    agree("FusedMatMul", inputs, 1, MICROSOFT, alpha=0.5, **flags)


_HALVES = {
    "Attention": lambda draw: ([draw(2, 3, 8), draw(8, 48) / 3, draw(48), np.int32([3, 2])], {"num_heads": 2}),
    "SkipSimplifiedLayerNormalization": lambda draw: ([*draw(2, 2, 3, 64) * 300, draw(64)], {}),
    "GroupQueryAttention": lambda draw: (
        [draw(1, 1, 64), None, None, *draw(2, 1, 1, 5, 16), *np.int32([[5], [6]]), *draw(2, 9, 8), None, None, draw(2)],
        {"num_heads": 2, "kv_num_heads": 1, "do_rotary": 1, "outputs": 3},
    ),
}


@pytest.mark.parametrize("kind", _HALVES)
def test_float16_is_close_to_float32(kind, device_name):
    inputs, attributes = _HALVES[kind](Draw(0))

    def node(dtype):
        rounded = [x if x is None or x.dtype != np.float32 else x.astype(np.float16).astype(dtype) for x in inputs]
        return model_of(kind, rounded, domain=MICROSOFT, **attributes)

    proto, feeds = node(np.float16)
    found = directrix.load(proto, device_name).run(feeds)["y0"]
    assert relative_error(found, onnx_runtime(*node(np.float32))[0]) < 2 * np.finfo(np.float16).eps


def zeros(*shapes):
    return [np.zeros(shape, np.float32) if isinstance(shape, tuple) else shape for shape in shapes]


_GROUPED = {"domain": MICROSOFT, "num_heads": 2, "kv_num_heads": 1}
_STEP = zeros((1, 1, 8), (1, 1, 4), (1, 1, 4), (1, 1, 3, 4), (1, 1, 3, 4))


@pytest.mark.parametrize(
    ("kind", "inputs", "attributes", "message"),
    [
        ("Attention", zeros(*[(1, 2, 8)] * 3), {}, "into 0 heads"),
        ("Attention", zeros((1, 3, 2, 4), (1, 2, 2, 4), (1, 2, 2, 4)), {}, "heads do not match"),
        ("Attention", zeros((1, 1, 2, 4), (1, 0, 2, 4), (1, 0, 2, 4)), {}, "heads do not match"),
        ("Attention", zeros(*[(1, 2, 2, 4)] * 3, (3, 2)), {}, "do not broadcast"),
        ("Attention", zeros(*[(1, 2, 2, 4)] * 3, None, (1, 2, 2, 4)), {}, "must be given together"),
        ("RotaryEmbedding", zeros((1, 1, 1, 8), (5, 2), (5, 2), np.array([[0]])), {}, "cannot rotate"),
        ("RotaryEmbedding", zeros((1, 1, 1, 4), (5, 2), (5, 2), np.array([[5]])), {}, "out of range"),
        ("RotaryEmbedding", zeros((1, 1, 1, 4), (5, 2), (5, 2), np.array([0])), {}, "must have 2 dimensions"),
        ("TensorScatter", zeros((1, 4, 2), (1, 2, 2), np.array([[0]])), {"opset": 24}, "must have the shape"),
        ("TensorScatter", zeros((1, 4, 2), (1, 2, 2), np.array([3])), {"opset": 24}, "does not fit"),
        ("GroupQueryAttention", [*_STEP, *np.array([[3], [3]], np.int32)], _GROUPED, "not below total"),
        ("GroupQueryAttention", [*_STEP, *np.array([[5], [6]], np.int32)], _GROUPED, "more tokens than"),
        ("MultiHeadAttention", zeros((1, 2, 8)), {"domain": MICROSOFT, "num_heads": 2}, "needs one query"),
        ("FusedGemm", zeros((2, 2), (2, 2)), {"domain": MICROSOFT, "activation": "Sine"}, "'Sine'"),
    ],
)
def test_refusals(kind, inputs, attributes, message, device_name):
    proto, feeds = model_of(kind, inputs, **attributes)
    with pytest.raises(directrix.Error, match=f"{kind} .*{message}"):
        directrix.load(proto, device_name).run(feeds)
