"""Exports the programs in exports/, with PyTorch's results beside them. It needs executorch 1.4.1.

Run it with the names of the programs to make again, or with none for all.
"""

import copy
import sys
import warnings
from pathlib import Path

import executorch.exir.passes._quant_patterns_and_replacements
import executorch.kernels.quantized  # noqa: F401
import numpy as np
import torch
from executorch.backends.apple.mps.partition import MPSPartitioner
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.backend.backend_details import CompileSpec
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from executorch.runtime import Runtime
from torch import nn
from torch.ao.quantization.fx import _decomposed  # noqa: F401 (it registers operators)
from torch.export import Dim
from torch.nn import functional as F

FOLDER = Path(__file__).parent / "exports"
PROGRAMS = {}
aten, quantized = torch.ops.aten, torch.ops.quantized_decomposed


class Wrapped(nn.Module):
    def __init__(self, function, parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            (self.add_module if isinstance(part, nn.Module) else self.register_buffer)(name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def program(*calls, name=None, delegate=None, sizes=None, config=None, methods=None, constants=None, **parts):
    """Each of `calls` is a tuple of inputs. `parts` become the module's layers and buffers."""

    def register(function):
        settings = delegate, sizes, config or {}, methods or {}, constants
        PROGRAMS[name or function.__name__] = (function, calls, *settings, parts)

    return register


def mps(half=False):
    return MPSPartitioner([CompileSpec("use_fp16", bytes([half]))])


def export(name, function, calls, delegate, sizes, config, methods, constants, parts):
    module = Wrapped(function, parts).eval()
    exported = {
        method: torch.export.export(
            Wrapped(body, copy.deepcopy(parts)).eval(), calls[0], dynamic_shapes=sizes and (sizes,)
        )
        for method, body in {"forward": function, **methods}.items()
    }
    lowered = to_edge_transform_and_lower(
        exported,
        partitioner=[delegate] if delegate else None,
        constant_methods=constants,
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    (FOLDER / f"{name}.pte").write_bytes(lowered.to_executorch(ExecutorchBackendConfig(**config)).buffer)
    arrays = {}
    for step, inputs in enumerate(calls):
        with torch.no_grad():
            outputs = torch.utils._pytree.tree_leaves(module(*copy.deepcopy(inputs)))
        for side, values in (("input", inputs), ("output", outputs)):
            for at, value in enumerate(values):
                arrays[f"step{step}_" * bool(step) + f"{side}_{at}"] = np.asarray(value).copy()
    np.savez_compressed(FOLDER / f"{name}.npz", **arrays)


torch.manual_seed(0)
normal, whole = torch.randn, lambda high, *shape: torch.randint(high, shape)


@program((normal(3, 5), normal(5), whole(9, 3, 5) - 4, whole(3, 5).int() + 1))
def elementwise(_, x, y, i, j):
    special = torch.where(x > 1, torch.inf, torch.where(x < -1, torch.nan, x))
    return (
        *(f(x) for f in (torch.expm1, torch.trunc, torch.round, torch.tan, F.elu, F.selu, F.silu, F.softplus, F.mish)),
        *(f(x.abs()) for f in (torch.log1p, torch.log2, torch.log10, torch.rsqrt)),
        *(f(special) for f in (torch.isnan, torch.isinf, torch.sign, torch.relu, torch.logical_not)),
        *(f(x, y) for f in (torch.atan2, torch.fmod, torch.remainder, torch.maximum, torch.logical_xor, torch.ge)),
        *(f(i, j) for f in (torch.div, torch.floor_divide, torch.remainder, torch.fmod, torch.pow, torch.bitwise_xor)),
        *(torch.div(a, b, rounding_mode=mode) for a, b in ((x, y), (i, j), (x, 0.1)) for mode in ("floor", "trunc")),
        *(i << j, i >> 1, ~i, ~(x > 0), (x > 0) + (y > 0), (x > 0) * 2.5, i > 0.5, i == j, i + 0.5, 1 - x, 2**x, x**-2),
        *(
            torch.add(x, i, alpha=3),
            torch.sub(i, 1, alpha=2),
            torch.sin(i),
            x.half() * 3,
            x.double() / y,
            x.to(torch.int8),
        ),
        *(x.clamp(min=0.2), i.clamp(-1, 2), x.clamp(y, y + 1), F.hardtanh(x), F.leaky_relu(x, 0.3), F.glu(x[:, :4])),
        *(F.gelu(x), F.gelu(x, approximate="tanh"), torch.logit(x, 0.1), x.masked_fill(i > 0, -torch.inf)),
    )


@program((normal(2, 3, 4), normal(1, 8, 3, 4)))
def movement(_, x, image):
    return (
        *(x.permute(2, 0, -2), x.transpose(0, -1), x[0].t(), x.reshape(4, -1) + 1, x[:, None].expand(3, -1, 2, -1, -1)),
        *(x[:1].squeeze(), x[:, :1].squeeze((0, 1)), x[:, -1], x[..., 1::2], x[:, -2:], x.narrow(2, -3, 2), x[:, 2:1]),
        *(*x.split(3, -1), *x.split([1, 2], 1), *x.unbind(0), torch.cat([x, x.int()], -2), torch.stack([x, -x], 2)),
        *(x.repeat(2, 1, 2, 1), x.flip(0, 2), x.roll((1, -5), (1, 2)), x.roll(5), x.as_strided((3, 3), (2, 5), 1)),
        *(x.diagonal(1, 1, 2), x.diagonal(-1, 0, 2), x.unfold(2, 2, 2), x.tril(1), x.triu(-1)),
        *(F.pad(x, (1, -1, 0, 2), value=3), F.pad(image, (2, 1, 1, 0), "reflect"), F.pad(x, (1, 2), "replicate")),
        *(F.pixel_shuffle(image, 2), F.pixel_unshuffle(image[..., :2, :], 2)),
        *(torch.zeros(2, 3), torch.ones(2, dtype=torch.int32), torch.full_like(x, 2.5), torch.full((2,), True)),
        *(torch.arange(5), torch.arange(7, -2, -3), torch.arange(0.5, 2, 0.4), torch.scalar_tensor(4)),
    )


@program((normal(4, 5, 3), whole(4, 2, 3), whole(3, 3), normal(3)), table=normal(6, 2))
def indexing(m, x, i, j, v):
    rows, spread = torch.arange(3), i[:, :, None].expand(2, 3, 3)
    return (
        *(x[i], x[:, i], x[i, j], x[i, :, j], x[:, i - 4, j], F.embedding(i, m.table), x.index_select(1, j)),
        *(x.gather(1, spread), x.index_put((rows,), v), x.index_put((j, j), v, accumulate=True)),
        *(x.index_put((x > 0,), v[0]), x.scatter(0, rows.view(3, 1, 1), x), x.scatter(1, spread, 7.0)),
        *(x.scatter_add(0, spread, x), x.slice_scatter(x[:, :2], 1, -4, None, 2), x.select_scatter(x[0], 0, -1)),
        *(
            x.scatter_reduce(0, spread, x, how, include_self=own)
            for how in ("prod", "mean", "amin")
            for own in (True, False)
        ),
        *(x.masked_scatter(v > 0, x + 1), *x.topk(2, 1), *x.topk(1, largest=False), *x.sort(0, descending=True)),
        *(*i.sort(stable=True), torch.repeat_interleave(rows, output_size=3)),
    )


@program((normal(3, 4, 5), whole(5, 3, 4).int()))
def reductions(_, x, i):
    return (
        *(
            x.sum(),
            x.sum((0, -1), True),
            i.sum(1),
            (x > 0).sum(0),
            x.mean(),
            x.mean(1),
            x.prod(),
            i.prod(1),
            x.max(),
            i.min(),
        ),
        *(x.amax((0, 1)), x.amin(-1, True), *x.max(1), *x.min(0, True), x.argmax(), x.argmin(1), x.sum().sum(0)),
        *(
            (x > 2).any(),
            (x > 1).any(1),
            (x > 1).any((0, 2)),
            (x > -1).all(2),
            x.var(1),
            x.std(),
            x.var(0, correction=0),
        ),
        *(*torch.var_mean(x, (1, 2), keepdim=True), x.cumsum(1), i.cumsum(0), x.softmax(0), x.log_softmax(-1)),
        *(x.norm(dim=1), x.logsumexp(2), torch.cdist(x, x[:, :2], 1.5), F.pdist(x[0])),
    )


def fitted(norm):
    for tensor in norm.state_dict().values():
        tensor += torch.rand(tensor.shape) if tensor.is_floating_point() else 0
    return norm


@program(
    (normal(2, 4, 5, 6), normal(1, 2, 3, 4, 3), normal(2, 3, 2, 2) * 0.8),
    conv=nn.Conv2d(4, 2, (3, 2), (2, 1), (1, 0), (1, 2), groups=2),
    line=nn.Conv1d(5, 2, 3, 2, 1),
    volume=nn.Conv3d(2, 2, 2, padding=(1, 0, 0), bias=False),
    up=nn.ConvTranspose2d(4, 2, 3, 2, 1, (1, 0), groups=2),
    batch=fitted(nn.BatchNorm2d(4)),
    instance=fitted(nn.InstanceNorm2d(4, affine=True)),
    layer=fitted(nn.LayerNorm((5, 6))),
    group=fitted(nn.GroupNorm(2, 4)),
    dense=nn.Linear(6, 3),
)
def layers(m, x, cube, grid):
    small = x[:1, :1]
    return (
        *(
            m.conv(x),
            m.line(x[0]),
            m.volume(cube),
            m.up(x[:1, :, :2, :2]),
            m.batch(x),
            m.instance(x),
            m.layer(x),
            m.group(x),
        ),
        *(m.dense(x), x[0] @ x[1].mT, torch.addmm(x[0, 0, 0, :5], x[0, 0], x[0, 1].T, beta=0.5, alpha=2)),
        *F.max_pool2d(small, 3, 2, 1, ceil_mode=True, return_indices=True),
        *(
            F.max_pool2d(small[0], 2, dilation=2),
            F.max_pool3d(cube, 2),
            F.avg_pool3d(cube, 2, 1),
            F.avg_pool1d(small[0], 2),
        ),
        *(F.avg_pool2d(small, 3, 2, 1, True, False), F.avg_pool2d(small, 2, divisor_override=3)),
        *(F.adaptive_avg_pool2d(small, (3, 4)), F.adaptive_avg_pool2d(small, (7, 2)), F.adaptive_avg_pool3d(cube, 2)),
        *(
            F.interpolate(small, scale_factor=1.7),
            F.interpolate(small, (3, 11)),
            F.interpolate(small[0], scale_factor=2),
        ),
        *(F.interpolate(small, (7, 4), mode="bilinear", align_corners=aligns) for aligns in (True, False)),
        *(F.interpolate(small, scale_factor=1.5, mode="bilinear"), F.interpolate(small, (7, 4), mode="bicubic")),
        F.interpolate(small, (2, 3), mode="bilinear", antialias=True),
        F.fold(x[:1, :, 0], (3, 4), 2),
        *(
            F.grid_sample(x, grid, "bilinear", mode, aligns)
            for mode in ("zeros", "border", "reflection")
            for aligns in (True, False)
        ),
    )


@program(
    (normal(3, 8), whole(5, 2, 2)),
    table=whole(256, 5, 8).to(torch.uint8),
    scales=torch.rand(5, 2),
    steps=torch.rand(3) / 9,
    zeros=whole(5, 3),
)
def quantization(m, x, i):
    limits = (-100, 127, torch.int8)
    levels = quantized.quantize_per_tensor(x, 0.01, 3, *limits)
    channels = quantized.quantize_per_channel(x, m.steps, m.zeros, 0, *limits)
    return (
        *(levels, quantized.dequantize_per_tensor(levels, 0.01, 3, *limits)),
        *(channels, quantized.dequantize_per_channel(channels, m.steps, m.zeros, 0, *limits)),
        quantized.embedding_byte(m.table, m.scales, None, 0, 255, i.flatten()),
        quantized.embedding_4bit(m.table, m.scales, None, -8, 7, i.flatten()),
    )


@program(
    *((normal(batch, length, 8),) for batch, length in ((2, 5), (3, 9), (4, 7), (2, 16))),
    sizes=({0: Dim("batch", min=2, max=4), 1: Dim("length", min=3, max=16)},),
    encoder=nn.TransformerEncoderLayer(8, 2, 8, batch_first=True),
    positions=normal(16, 8),
)
def dynamic_sizes(m, x):
    length = x.shape[1]
    y = m.encoder(x + m.positions[:length])
    return y[:, -1], y.sum(1) / length, y.flatten(0, 1)[1:] * torch.arange(x.shape[0] * length - 1)[:, None]


@program(*((normal(3, 4),) for _ in range(3)))
def sizes_from_data(_, x):
    return x[x > 0] * 2, (x > 0.5).nonzero(), x.masked_select(x[0] < 0).sum(), x[x[:, 0] > -1].sum(0)


@program(*((normal(2, 3), torch.tensor([start])) for start in (0, 2, 5, 1)), cache=torch.zeros(8, 3))
def position_from_data(m, x, start):
    at = start.item()
    torch._check(at >= 0)
    torch._check(at <= 6)
    m.cache.narrow(0, at, 2).copy_(x)
    return m.cache.narrow(0, 0, at + 2).sum(0), x * x.max().item()


@program(*((normal(3) + shift,) for shift in (2, -2, 0.3)), dense=nn.Linear(3, 3))
def conditional(m, x):
    def inner(x):
        return torch.cond(x[0] > 1, lambda x: x * 2, lambda x: x - 1, (x,)), x.sin()

    return torch.cond(x.sum() > 0, inner, lambda x: (m.dense(x), x.cos()), (x,))


@program(*((normal(4, 3), normal(3)) for _ in range(2)))
def loops(_, xs, y):
    from torch._higher_order_ops import map, scan

    def step(carry, x):
        return carry * 0.5 + x, (carry * x).sum(0, True)

    return map(lambda x, y: x * y + 1, xs, y), *scan(step, y, xs)


STARTS = {"passes": [InitializedMutableBufferPass(["total"])]}


@program(
    *((normal(3), torch.tensor([at])) for at in (1, 3, 1)), config=STARTS, total=normal(2, 3), cache=torch.zeros(4, 3)
)
def state(m, x, at):
    before = m.total.view(6) * 2
    m.total.add_(x)
    m.cache[at] = x
    return before, m.cache.view(2, 6) @ m.total.view(6)


@program(
    *((normal(3), torch.tensor([at])) for at in (1, 3, 1)), config={"run_reinplace_pass": True}, cache=torch.zeros(4, 3)
)
def state_in_place(m, x, at):
    m.cache.index_put_((at,), x)
    return m.cache.sum(0)


@program(
    (normal(2, 3), 4),
    delegate=mps(),
    methods={"encode": lambda m, x, count: m.dense(x).relu()},
    constants={"get_length": 128, "get_name": "tiny"},
    dense=nn.Linear(3, 2),
)
def methods(m, x, count):
    return m.dense(x) * count


def accumulate(m, x):
    m.total.add_(x)
    return m.total * 2


def sharing():
    return {"memory_planning_pass": MemoryPlanningPass(share_mutable_buffers=True)}


TWICE = [(torch.ones(3),)] * 2
PEEK, STATELESS = {"peek": lambda m, x: torch.cat([m.total, x])}, {"stateless": lambda _, x: x * 3}
program(*TWICE, methods={"again": accumulate}, total=torch.zeros(3), name="separate_state")(accumulate)
program(*TWICE, config=sharing(), methods=PEEK | STATELESS, total=torch.zeros(3), name="shared_state")(accumulate)


@program(
    (normal(1, 3, 4, 5).to(memory_format=torch.channels_last),),
    conv=nn.Conv2d(3, 2, 2).to(memory_format=torch.channels_last),
)
def channels_last(m, x):
    return m.conv(x).relu()


@program((normal(4, 3), whole(4, 4, 3), normal(3).half() * 9), delegate=mps(), group=nn.GroupNorm(2, 4))
def conversions(m, x, i, half):
    positive = (x > 0).float()
    return (
        *(
            positive + (i > 1).float(),
            i.float() / 3,
            (x * 4).long() * 2,
            torch.floor_divide(i, 2),
            half.float().pow(2) * 9e3,
        ),
        *(
            x.index_put((i[0, :1],), x.sum()),
            torch.full((2,), 3) + i[0, :2],
            x.sum() + 1,
            m.group(x[None]).reshape(-1) + 1,
        ),
    )


@program((normal(1, 3),), delegate=XnnpackPartitioner(), dense=nn.Linear(3, 2))
def other_delegate(m, x):
    return m.dense(x)


@program((normal(2),))
def random(_, x):
    return torch.rand(4000) + x[0], torch.randn(4000)


@program(
    (normal(2, 4, 5, 6), normal(2, 2, 2, 5), normal(2, 2, 3, 2), whole(5, 2, 4)), starts=torch.tensor([0, 3, 3, 7])
)
def gradients_and_bags(m, x, slope, weights, i):
    small, wanted, table = x[:1, :1], [True] * 3, x[0, 0]
    pooled, places = F.max_pool2d(small, 3, 2, 1, return_indices=True)
    scale, bias = x[0, 0, 0], x[0, 0, 1]
    _, mean, factor = aten.native_layer_norm(x, [6], scale, bias, 1e-5)
    _, *by_group = aten.native_group_norm(x, scale[:4], bias[:4], 2, 4, 30, 2, 1e-5)
    return (
        *aten.convolution_backward(slope, x, weights, [2], [2, 1], [0, 0], [1, 1], False, [0, 0], 2, wanted),
        *aten.convolution_backward(x, slope, weights, [4], [2, 1], [0, 0], [1, 1], True, [0, 0], 2, wanted),
        aten.max_pool2d_with_indices_backward(pooled, small, [3, 3], [2, 2], [1, 1], [1, 1], False, places),
        aten.avg_pool2d_backward(pooled, small, [3, 3], [2, 2], [1, 1], False, False, None),
        aten._adaptive_avg_pool2d_backward(pooled, small),
        *aten.native_layer_norm_backward(x.sin(), x, [6], mean, factor, scale, bias, wanted),
        *aten.native_group_norm_backward(x.sin(), x, *by_group, scale[:4], 2, 4, 30, 2, wanted),
        aten.embedding_dense_backward(x[:, :, 0], i, 5, 1, False),
        *(F.embedding_bag(i.flatten(), table, m.starts, mode=mode, padding_idx=2) for mode in ("mean", "max")),
        F.embedding_bag(i.flatten(), table, m.starts, mode="sum", per_sample_weights=x.flatten()[:8]),
    )


@program(
    *((normal(1, 2, *sizes),) for sizes in ((8, 10), (11, 7), (6, 13), (14, 9))),
    sizes=({2: Dim.AUTO(min=6, max=16), 3: Dim.AUTO(min=6, max=16)},),
    conv=nn.Conv2d(2, 4, 3, 2, 1),
    group=nn.GroupNorm(2, 4),
)
def dynamic_images(m, x):
    y = m.group(m.conv(x))
    return (
        *(F.max_pool2d(y, 2, 1), F.avg_pool2d(x, 3, 1, 1, count_include_pad=False), F.adaptive_avg_pool2d(x, 4)),
        *(
            F.interpolate(y, x.shape[2:], mode="bilinear"),
            F.interpolate(y, scale_factor=2),
            F.pad(x, (1, 2, 0, 1), "replicate"),
        ),
        *(x.roll(2, 3), x.flip(2).cumsum(3), x.var((2, 3)), torch.cat([x, x[:, :, 1:]], 2), x.topk(2)[0]),
    )


def attend(m, x, at):
    m.cache.index_put_((at,), m.dense(x))
    m.count.add_(x.shape[0])
    return (x @ m.cache.T).softmax(-1) @ m.cache + m.count


def replace(m, x):
    m.cache.copy_(x.sin())
    return x.sum()


def export_conversation(name):
    """Methods that share buffers, called in turn. The results are those of ExecuTorch's own runtime."""
    parts = {"dense": nn.Linear(4, 4).requires_grad_(False), "cache": torch.zeros(6, 4), "count": torch.tensor([0.5])}
    bodies = {
        "prefill": attend,
        "decode": attend,
        "flat": lambda m, x: m.cache.view(24) + x,
        "counted": lambda m, x: m.count * x,
        "replace": replace,
    }
    calls = [
        ("counted", normal(1)),
        ("prefill", normal(3, 4), torch.arange(3)),
        *(("decode", normal(1, 4), torch.tensor([at])) for at in (3, 4)),
        ("flat", normal(24)),
        ("replace", normal(6, 4)),
        ("decode", normal(1, 4), torch.tensor([0])),
        ("counted", normal(1)),
    ]
    exported = {
        method: torch.export.export(Wrapped(bodies[method], copy.deepcopy(parts)).eval(), tuple(inputs))
        for method, inputs in {method: inputs for method, *inputs in calls}.items()
    }
    config = ExecutorchBackendConfig(passes=[InitializedMutableBufferPass(["cache", "count"])], **sharing())
    (path := FOLDER / f"{name}.pte").write_bytes(to_edge_transform_and_lower(exported).to_executorch(config).buffer)
    loaded = Runtime.get().load_program(path)
    # All are loaded first, as loading one sets its buffers to their starts.
    methods, arrays = {method: loaded.load_method(method) for method in bodies}, {}
    for step, (method, *inputs) in enumerate(calls):
        arrays |= {f"step{step}_input_{at}": x.numpy() for at, x in enumerate(inputs)}
        arrays[f"step{step}_output_0"] = methods[method].execute(inputs)[0].numpy().copy()
        arrays[f"step{step}_method"] = np.array(method)
    np.savez_compressed(path.with_suffix(".npz"), **arrays)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    with warnings.catch_warnings(action="ignore"):
        for name in sys.argv[1:] or [*PROGRAMS, "conversation"]:
            export(name, *PROGRAMS[name]) if name != "conversation" else export_conversation(name)
