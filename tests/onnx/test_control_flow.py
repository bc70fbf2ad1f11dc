"""If, Loop, Scan, functions and sizes that depend on data, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx_models import from_text, normal, onnx_runtime

import directrix


@pytest.fixture
def agree(device_name):
    def check(proto, *calls):
        """Each call is the inputs in order. Gives how much has been compiled after each."""
        proto = from_text(proto) if isinstance(proto, str) else proto
        model, counts = directrix.load(proto, device_name), []
        for call in calls:
            feeds = {port.name: np.asarray(value, port.dtype) for port, value in zip(model.inputs, call, strict=True)}
            for found, expected in zip(model.run(feeds).values(), onnx_runtime(proto, feeds), strict=True):
                for pair in zip(found, expected, strict=True) if isinstance(expected, list) else [(found, expected)]:
                    np.testing.assert_allclose(*pair, 1e-5, 1e-6, strict=True)
            counts.append(model.compilations)
        return counts

    return check


def vectors(*lengths):
    return [normal(length, length) for length in lengths]


def test_nested_branches_compile_whole(agree):
    text = """(bool a, bool b, float[n] x) => (float[n] y) {
        twice = Add(x, x)
        y = If(a) <
            then_branch = outer () => (float[n] p) {
                p = If(b) <
                    then_branch = one () => (float[n] q) { q = Mul(twice, x) },
                    else_branch = two () => (float[n] r) { r = Identity(twice) }>
            },
            else_branch = three () => (float[n] s) { s = Neg(x) }>
    }"""
    calls = [(a, b, x) for x in vectors(3, 5, 8) for a in (0, 1) for b in (0, 1)]
    assert agree(text, *calls)[-1] == 2


def test_branches_of_different_shapes(agree):
    text = """(float[n] x) => (float[?] y) {
        total = ReduceSum<keepdims = 0>(x)
        zero = Constant<value_float = 0.0>()
        is_positive = Greater(total, zero)
        chosen = If(is_positive) <
            then_branch = long () => (float[?] p) { p = Concat<axis = 0>(x, x) },
            else_branch = same () => (float[?] q) { q = Abs(x) }>
        y = Exp(chosen)
    }"""
    counts = agree(text, *([sign * abs(x)] for x in vectors(3, 5, 8, 2) for sign in (1, -1)))
    assert counts[-1] == counts[3]


def test_a_branch_on_a_shape_follows_the_shape(agree):
    text = """(float[n, m] x) => (float[?] y) {
        one = Constant<value_ints = [1]>()
        width = Shape<start = 1>(x)
        is_column = Equal(width, one)
        y = If(is_column) <
            then_branch = drop () => (float[?] p) { p = Squeeze(x, one) },
            else_branch = sum () => (float[?] q) { q = ReduceSum<keepdims = 0>(x, one) }>
    }"""
    counts = agree(text, *([normal(0, *shape)] for shape in [(2, 1), (3, 4), (5, 1), (4, 7), (6, 1)]))
    assert counts[-1] == counts[2]


def test_only_the_branch_that_runs_can_fail(agree, device_name):
    text = """(bool c, float[n] x, int64[1] at) => (float[1] y) {
        y = If(c) <
            then_branch = look () => (float[1] p) { p = Gather(x, at) },
            else_branch = peak () => (float[1] q) { q = ReduceMax(x) }>
    }"""
    agree(text, (0, [1, 2], [7]), (1, [1, 2], [1]))
    with pytest.raises(directrix.Error, match=r"If 'y': Gather 'p': an index is out of range"):
        directrix.load(from_text(text), device_name).run({"c": np.array(True), "x": normal(0, 2), "at": np.array([7])})


COUNTED = """(int64 count, bool go, float[3] x) => (float[3] y, float[?, 3] steps) {
    y, steps = Loop(count, go, x) <body = round (int64 i, bool c, float[3] a) => (bool d, float[3] b, float[3] s) {
        d = Identity(c)
        number = Cast<to = 1>(i)
        s = Mul(a, number)
        b = Add(s, x)
    }>
}"""


@pytest.mark.parametrize("go", ["go", "always"])
def test_counted_loop(go, agree):
    proto = from_text(COUNTED.replace("count, go,", f"count, {go},"), always=True)
    counts = agree(
        proto, *((count, go, normal(0, 3)) for count, go in [(3, 1), (5, 1), (0, 1), (4, 0), (1, 1), (9, 1)])
    )
    assert counts[-1] == counts[1]


def test_while_loop_compiles_whole(agree):
    text = """(int64 n) => (int64 last, int64 steps) <int64 zero = {0}, int64 one = {1}, int64 two = {2}> {
        go = Greater(n, one)
        last, steps = Loop("", go, n, zero) <
            body = collatz (int64 i, bool c, int64 a, int64 k) => (bool d, int64 b, int64 l) {
                rest = Mod(a, two)
                is_even = Equal(rest, zero)
                b = If(is_even) <
                    then_branch = halve () => (int64 p) { p = Div(a, two) },
                    else_branch = triple () => (int64 q) { t = Mul(a, two) u = Add(t, a) q = Add(u, one) }>
                d = Greater(b, one)
                l = Add(i, one)
            }>
    }"""
    assert agree(text, [27], [1], [6])[-1] == 1


def test_carried_values_may_swap_and_repeat(agree):
    text = """(int64 count, float[2] x, float[2] y) => (float[2] p, float[2] q, float[2] r) {
        p, q, r = Loop(count, "", x, y, x) <
            body = round (int64 i, bool c, float[2] a, float[2] b, float[2] e)
                => (bool d, float[2] f, float[2] g, float[2] h) {
                d = Identity(c) f = Identity(b) g = Add(a, e) h = Identity(b)
            }>
    }"""
    agree(text, *((count, [1, 2], [3, 5]) for count in (5, 0, 2, -1)))


def test_a_carried_value_grows(agree):
    text = """(int64 count, float[n] x) => (float[?] y) {
        y = Loop(count, "", x) <body = round (int64 i, bool c, float[?] a) => (bool d, float[?] b) {
            d = Identity(c)
            next = ReduceMean(a)
            wave = Sin(next)
            b = Concat<axis = 0>(a, wave)
        }>
    }"""
    counts = agree(text, (4, [1, 2]), (0, [3]), (20, [4, 5, 6]))
    assert counts[-1] == counts[0]


def test_a_carried_value_shrinks_by_its_data(agree):
    text = """(float[n] x) => (float[?] y, float[?] means) <bool go = {1}, int64 two = {2}> {
        y, means = Loop("", go, x) <body = round (int64 i, bool c, float[?] a) => (bool d, float[?] b, float m) {
            m = ReduceMean<keepdims = 0>(a)
            keep = Greater(a, m)
            b = Compress<axis = 0>(a, keep)
            left = Size(b)
            d = Greater(left, two)
        }>
    }"""
    counts = agree(text, *([x] for x in vectors(40, 3, 100)))
    assert counts[-1] == counts[0]


def test_a_size_follows_the_round(agree):
    text = """(int64 count, float[n] x) => (float[?] y) <int64[1] zero = {0}> {
        y = Loop(count, "") <body = round (int64 i, bool c) => (bool d, float s) {
            d = Identity(c)
            end = Unsqueeze(i, zero)
            head = Slice(x, zero, end)
            s = ReduceSum<keepdims = 0>(head)
        }>
    }"""
    agree(text, (4, normal(0, 6)), (9, normal(1, 7)))


def test_an_inner_loop_counts_to_the_outer_round(agree):
    text = """(int64 count, float[2] x) => (float[2] y) {
        y = Loop(count, "", x) <body = outer (int64 i, bool c, float[2] a) => (bool d, float[2] b) {
            d = Identity(c)
            b = Loop(i, "", a) <body = inner (int64 j, bool e, float[2] f) => (bool g, float[2] h) {
                g = Identity(e)
                product = Mul(i, j)
                term = Cast<to = 1>(product)
                h = Add(f, term)
            }>
        }>
    }"""
    assert agree(text, *((count, [1, 2]) for count in (4, 6, 0, 1)))[-1] == 2


def test_a_loop_fills_a_sequence(agree):
    text = """(int64 count, float[n] x) => (seq(float[?]) parts, float[?] y) <int64[1] zero = {0}> {
        empty = SequenceConstruct(x)
        parts = Loop(count, "", empty) <
            body = round (int64 i, bool c, seq(float[?]) a) => (bool d, seq(float[?]) b) {
                d = Identity(c)
                last = SequenceAt(a, i)
                start = Unsqueeze(i, zero)
                end = Shape(x)
                tail = Slice(last, start, end)
                next = Neg(tail)
                b = SequenceInsert(a, next)
            }>
        y = ConcatFromSequence<axis = 0>(parts)
    }"""
    agree(text, (3, normal(0, 6)), (0, normal(1, 2)), (5, normal(2, 4)))


@pytest.mark.seeds(3)
def test_scan(seed, agree):
    inward, outward, backward, reverse = np.random.default_rng(seed).integers(0, 2, 4)
    text = f"""(float[3] start, float[?, ?] x, float[?] gains) => (float[3] last, float[?, ?] y) {{
        last, y = Scan(start, x, gains) <
            num_scan_inputs = 2, scan_input_axes = [{-inward}, 0], scan_input_directions = [{backward}, 0],
            scan_output_axes = [{outward}], scan_output_directions = [{reverse}],
            body = round (float[3] a, float[3] row, float gain) => (float[3] b, float[3] s) {{
                scaled = Mul(a, gain) b = Add(scaled, row) s = Tanh(b)
            }}>
    }}"""
    calls = [(normal(0, 3), normal(1, *(n, 3)[:: -1 if inward else 1]), normal(2, n)) for n in (4, 2, 7, 1)]
    assert agree(text, *calls)[-1] == 2


def test_nested_scans(agree):
    text = """(float start, float[n, m] x) => (float last, float[n, m] y) {
        last, y = Scan(start, x) <num_scan_inputs = 1, body = rows (float a, float[m] row) => (float b, float[m] s) {
            b, s = Scan(a, row) <num_scan_inputs = 1, body = cells (float e, float cell) => (float f, float t) {
                f = Add(e, cell) t = Identity(f)
            }>
        }>
    }"""
    assert agree(text, *((1, normal(0, *shape)) for shape in [(2, 3), (4, 5), (3, 1)]))[-1] == 2


@pytest.mark.parametrize("lengths", ['""', "lengths"])
def test_the_batched_scan_of_opset_8(lengths, agree):
    text = f"""(int64[b] lengths, float[b, 3] start, float[b, n, 3] x) => (float[b, 3] last, float[b, n, 3] y) {{
        last, y = Scan({lengths}, start, x) <num_scan_inputs = 1, directions = [1],
            body = round (float[3] a, float[3] row) => (float[3] b, float[3] s) {{ b = Add(a, row) s = Tanh(b) }}>
    }}"""
    calls = [(np.arange(b) % n + 1, normal(0, b, 3), normal(1, b, n, 3)) for b, n in [(2, 4), (3, 2), (5, 3)]]
    assert agree(from_text(text, 8), *calls) == ([1, 1, 1] if lengths == "lengths" else [1, 2, 2])


def test_a_scan_of_nothing(device_name):
    """ONNX Runtime refuses it."""
    text = """(float[3] start, float[n, 3] x) => (float[3] last, float[n, 3] y) {
        last, y = Scan(start, x) <
            num_scan_inputs = 1,
            body = round (float[3] a, float[3] r) => (float[3] b, float[3] s) { b = Add(a, r) s = Neg(b) }>
    }"""
    last, y = directrix.load(from_text(text), device_name).run({"start": normal(0, 3), "x": normal(0, 0, 3)}).values()
    assert (last.tolist(), y.shape) == (normal(0, 3).tolist(), (0, 3))


def test_functions_call_each_other_from_control_flow(agree):
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    proto = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 18, "local": 1]>
    main (int64 count, float[n] x) => (float[?] y) {{
        a = local.Repeat<slope = 0.5>(count, x)
        b = local.Repeat<slope = 0.25>(count, a)
        y = local.Positives(b)
    }}
    {header} Leak <slope> (x) => (y) {{ a = LeakyRelu<alpha: float = @slope>(x) y = Cos(a) }}
    {header} Repeat <slope> (count, x) => (y) {{
        y = Loop(count, "", x) <body = round (int64 i, bool c, float[?] a) => (bool d, float[?] b) {{
            d = Identity(c)
            leaked = local.Leak<slope: float = @slope>(a)
            b = Sub(x, leaked)
        }}>
    }}
    {header} Positives (x) => (y) {{
        zero = Constant<value_float = -1.0>() keep = Greater(x, zero) y = Compress<axis = 0>(x, keep)
    }}""")
    assert agree(proto, (2, normal(0, 5)), (3, normal(1, 9)), (0, normal(2, 4)))[-1] == 2


def test_an_output_that_changes_shape_is_refused(device_name):
    text = """(int64 count) => (int64[?, ?] y) <int64 zero = {0}, int64 one = {1}> {
        y = Loop(count, "") <body = round (int64 i, bool c) => (bool d, int64[?] s) {
            d = Identity(c) s = Range(zero, i, one)
        }>
    }"""
    with pytest.raises(directrix.Error, match=r"Loop 'y': the output 's' changes shape"):
        directrix.load(from_text(text), device_name).run({"count": np.array(3)})


def test_one_mask_is_measured_once(agree):
    text = """(float[12] x, float[12] y) => (float[?] z) <float zero = {0}> {
        mask = Greater(x, zero)
        shape = Shape(y)
        same = Expand(mask, shape)
        first = NonZero(mask) second = NonZero(same)
        a = Gather(x, first) b = Gather(y, second)
        sum = Add(a, b)
        flat = Constant<value_ints = [-1]>()
        z = Reshape(sum, flat)
    }"""
    assert agree(text, *((normal(0, 12) + shift, normal(1, 12)) for shift in (0, 1, -9, 9)))[-1] == 1


def test_a_later_stage_is_never_specialised_on_measured_sizes(agree):
    text = """(float[12] x) => (float[?] z, float[?] w) <float zero = {0}, int64[1] axis = {0}> {
        mask = Greater(x, zero) flipped = Neg(x) other = Less(flipped, zero)
        a = Compress<axis = 0>(x, mask) b = Compress<axis = 0>(flipped, other)
        z = Mul(a, b)
        ones = Cast<to = 7>(mask)
        count = ReduceSum(ones)
        w = Reshape(z, count)
    }"""
    counts = agree(text, *([normal(0, 12) + shift] for shift in (0, 1, 9)))
    assert counts[-1] == counts[0]


def test_a_shape_that_is_data_may_hold_zero_and_minus_one(agree):
    text = """(float[2, 6] x, float[n] wanted) => (float[] y) { shape = Cast<to = 7>(wanted) y = Reshape(x, shape) }"""
    proto = from_text(text)
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    agree(proto, *((normal(0, 2, 6), shape) for shape in ([3, 4], [0, -1], [0, 3, -1], [12], [2, 2, 3])))


def test_a_range_of_floats_up_to_a_size_needs_no_measure(agree):
    text = """(float[n] x) => (float[n] y) <float zero = {0}, float one = {1}> {
        size = Size(x) end = Cast<to = 1>(size) positions = Range(zero, end, one) y = Add(x, positions)
    }"""
    assert agree(text, *([x] for x in vectors(3, 5, 8, 1))) == [1, 2, 2, 2]


@pytest.mark.parametrize(
    "steps",
    [
        "a = Div(real, three) b = Ceil(a)",
        "a = Mul(real, half) b = Floor(a)",
        "a = Sub(three, real) c = Div(a, three) b = Sub(real, c)",
        "a = Sqrt(real) b = Round(a)",
        "a = Cast<to = 7>(three) c = Sub(a, size) d = Div(c, a) b = Sub(size, d)",
    ],
)
def test_arithmetic_on_a_size_does_not_specialise(steps, agree):
    text = f"""(float[n] x) => (float[?] y) <float three = {{3}}, float half = {{0.5}}> {{
        size = Shape(x) real = Cast<to = 1>(size) {steps} count = Cast<to = 7>(b) y = ConstantOfShape(count)
    }}"""
    assert agree(text, *([x] for x in vectors(4, 5, 6, 7, 8, 9, 100)))[-1] == 2


def test_a_count_of_tokens_is_measured(agree):
    text = """(int64[6] ids) => (int64[?] y) <int64[1] zero = {0}> {
        is_token = Greater(ids, zero) flags = Cast<to = 7>(is_token) end = ReduceSum(flags) y = Slice(ids, zero, end)
    }"""
    assert agree(text, *([np.arange(6) < count] for count in (2, 3, 6, 0)))[-1] == 1


def test_a_random_size_compiles_once(device_name):
    text = """() => (float[?] y) {
        real = RandomUniform<shape = [1], high = 50.0>() count = Cast<to = 7>(real) y = ConstantOfShape(count)
    }"""
    model = directrix.load(from_text(text), device_name)
    assert len({model.run({})["y"].size for _ in range(20)}) > 1
    assert model.compilations == 1
