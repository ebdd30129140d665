"""Any module's operations as programs, against eager PyTorch."""

import pytest
import torch
from cktile.torch import LoweringError, program, remote
from torch import nn
from torch.nn import functional as F


class Calling(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, *arguments, **options):
        return self.function(*self.parts, *arguments, **options)


def written_in_place(x):
    y = x.clone()
    y[:, 1:3] = 0
    y[0] += x[1]
    return y


def written_under_masks(x):
    y = x.clone()
    y[x > 1] = 7
    y[x[:, :, 0, 0] < 0] = x[0, 0]
    y[:, :, x[0, 0, :, 0] > 0] = x[1, 1, :1]
    return y


def rotated(x, angles):
    return x * angles.cos() + torch.cat([-x[..., 4:], x[..., :4]], -1) * angles.sin()


def rotated_by_halves(x, angles):
    (first, second), cos, sin = x.chunk(2, -1), angles[:, :4].cos(), angles[:, :4].sin()
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def in_turn(*layers):
    return Calling(lambda *parts: [each(parts[-1]) for each in parts[:-1]], *layers)


def normalised(x):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)


CASES = {
    "views": lambda x: [x.permute(2, 0, 1, 3).reshape(-1, 8), x.flip(1, 3)[:, ::2], x.unfold(3, 3, 2), x[0, None, -1], x.repeat(2, 1, 1, 2), *x.chunk(3, -1), *x.unbind(0), x.narrow(2, 1, 3), x.roll(3, -1), x.mT.flatten(1), x],
    "the broadcast of PyTorch's references": lambda x: torch.ops.prims.broadcast_in_dim(x[:, 0, :1], (2, 3, 5, 8), (0, 2, 3)),
    "arithmetic": lambda x: [(x * 3 - 1) / (x.abs() + 2), 2 - x, x.clamp(-0.5, 0.3), (x * 4) % 3, x.div(0.3, rounding_mode="trunc"), x.ceil(), x.sign(), x**3, 2**x, torch.add(x, x[0], alpha=2), x.abs().log1p(), x.expm1(), torch.maximum(x, x[:, :1])],
    "activations": lambda x: [F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), F.leaky_relu(x), F.elu(x), F.softplus(x), F.hardswish(x), F.relu6(x), F.mish(x), F.glu(x), x * torch.sigmoid(1.702 * x)],
    "integers and truth": lambda x: [(x * 5).long() // 2, (x * 5).int() % 3, (x > 0) & ~(x > 1), torch.where(x > 0, x, 0.5), x.masked_fill(x < 0, -torch.inf), (x > 0).sum(-1), (x > 0).cumsum(1), (x > 2).any(), (x > -2).all(1), (x * 5).long().float() / 2, (x > 0).long() * 2**30 + 1],
    "reductions": lambda x: [x.sum(), x.mean((0, 2)), x.amax(1, True), *x.min(2), x.argmax(), x.var(-1), x.std(1), x.norm(dim=-1), F.normalize(x), x.softmax(1), x.log_softmax(-1), x.logsumexp(2), *x.topk(3, 2), *x.sort(1)],
    "joins": lambda x: [torch.cat([x, -x, x[:, :1]], 1), torch.stack([x[0], x[1]], -1), torch.cat([-x[..., 4:], x[..., :4]], -1), F.pad(x, (1, -2, 0, 3), value=2), written_in_place(x), written_under_masks(x), x.tril()],
    "indices": lambda x: [x[:, torch.tensor([3, -1, 0])], x[x.argmax(1) % 2, :, x.argmin(1)], x.gather(2, x.argsort(2)), x.index_select(3, x.argmax(3)[0, 0]), x.scatter(1, x.argmax(1, True), 7.0), x[:, torch.arange(1, 3)]],
    "products": lambda x: [x @ x.mT, x @ x[0, 0, 0], torch.einsum("abcd,abed->ace", x, x), torch.addmm(x[0, 0, :, :6], x[0, 1], x[1, 1].T, alpha=2, beta=0.5), F.scaled_dot_product_attention(x, x, x, is_causal=True), F.scaled_dot_product_attention(x[0], x[1], x[1], x[0, 0, :, :6] > -1), F.scaled_dot_product_attention(x[:, :, :3], x, x, is_causal=True), normalised(x)],
    "rounding": lambda x: [(x * 3).to(torch.float8_e4m3fn).float() + 1, x.softmax(-1).to(torch.float8_e5m2).float(), (x.abs() * 50).byte() / 255],
    "pools": lambda x: [F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, 3, 2, ceil_mode=True), F.avg_pool2d(x, 3, 2, 1, count_include_pad=False), F.adaptive_avg_pool2d(x, (4, 3)), F.adaptive_avg_pool2d(x, 1), F.interpolate(x, scale_factor=2), F.pixel_shuffle(x, 2)],
}  # fmt: skip
MODULES = {
    "convolutions": lambda: in_turn(
        nn.Conv2d(4, 6, 3, 2, 1),
        nn.Conv2d(4, 8, (2, 3), padding="same", dilation=(1, 2), groups=2),
        nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 5, 3, padding=2), nn.ReLU(inplace=True)),
        nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 5, 3), nn.BatchNorm1d(5), nn.GELU()),
        nn.Sequential(nn.Conv2d(4, 1, 1), nn.BatchNorm2d(1), nn.BatchNorm2d(1)),
        nn.Sequential(nn.Conv2d(4, 5, 3), nn.ReLU(), nn.BatchNorm2d(5)),
        Calling(lambda conv, norm, x: norm(y := conv(x)) + y, nn.Conv2d(4, 5, 3), nn.BatchNorm2d(5)),
        Calling(lambda conv, norm, x: norm(conv(x) + x), nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4)),
        Calling(lambda conv, norm, x: norm(conv(x).transpose(1, 2)), nn.Conv2d(4, 6, 1), nn.BatchNorm2d(6)),
    ),
    "patches": lambda: in_turn(
        nn.Conv2d(4, 6, (2, 3), (2, 3)),
        nn.Sequential(nn.Conv2d(4, 6, 1), nn.Conv2d(6, 5, 2, 2, bias=False)),
        nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 5, 7, 7)),
    ),
    "norms": lambda: in_turn(nn.BatchNorm2d(4), nn.GroupNorm(2, 4), nn.LayerNorm((6, 8)), nn.RMSNorm(8)),
    "norms by the statistics of their input": lambda: in_turn(
        nn.BatchNorm2d(4, track_running_stats=False), nn.InstanceNorm2d(4, affine=True)
    ),
    "a batch norm in a graph that must be decomposed": lambda: nn.Sequential(
        nn.Conv2d(4, 4, 3, groups=4), nn.BatchNorm2d(4), nn.ReLU6(), Calling(written_in_place)
    ),
    "encoder layer": lambda: nn.Sequential(
        nn.Flatten(1, 2), nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    ),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", [*CASES, *MODULES])
def test_operations_give_what_pytorch_does(c, name):
    torch.manual_seed(0)
    model = (Calling(CASES[name]) if name in CASES else MODULES[name]()).eval().requires_grad_(False)
    for each in model.parameters():
        each += torch.rand_like(each)
    x = torch.randn(2, 4, 6, 8)
    torch.testing.assert_close(remote(model)(x), model(x), rtol=2e-5, atol=2e-5)


def test_arguments_and_results_keep_their_structure(c):
    model = Calling(
        lambda pair, scale=1, shift=None: {"sum": (pair[0] + pair[1]) * scale, "rest": (shift, 3)}
    )
    stand_in, pair = remote(model), [torch.randn(3, 2), torch.randn(2)]
    for options in {}, {"scale": 2}, {"scale": 3, "shift": torch.arange(4)}:
        torch.testing.assert_close(stand_in(pair, **options), model(pair, **options))


def test_a_path_that_depends_on_a_shape_is_traced_again(c):
    model = Calling(lambda x: x + 1 if len(x) > 4 else x * 2 if len(x) % 2 else -x[: len(x) // 2])
    stand_in = remote(model)
    for length in 6, 7, 3, 4, 1, 2, 9, 0:
        x = torch.randn(length, 3)
        torch.testing.assert_close(stand_in(x), model(x))


@pytest.mark.parametrize("rope", [rotated, rotated_by_halves])
def test_the_layers_share_the_signed_sines_of_rope(c, rope):
    model = Calling(lambda x, angles: rope(rope(x, angles).softmax(-1), angles))
    stand_in, x, angles = remote(model), torch.randn(2, 4, 6, 8), torch.randn(6, 8)
    last = program(stand_in, x, angles).operations[-1]
    assert last.split()[1].count(":") == 4, last
    torch.testing.assert_close(stand_in(x, angles), model(x, angles))


def test_an_image_is_traced_for_its_size_and_any_batch(c):
    seen = []
    model = Calling(lambda x: seen.append(x.shape) or F.avg_pool2d(x, 2))
    stand_in = remote(model)
    for shape in (2, 3, 4, 6), (5, 3, 4, 6), (2, 3, 8, 6):
        x = torch.randn(shape)
        torch.testing.assert_close(stand_in(x), F.avg_pool2d(x, 2))
    assert [(type(each[2]), each[2]) for each in seen] == [(int, 4), (int, 8)]


def test_a_layer_is_few_operations(c):
    def layer(gate, up, down, x):
        y = normalised(x)
        return x + down(F.silu(gate(y)) * up(y))

    model = Calling(layer, nn.Linear(8, 32), nn.Linear(8, 32), nn.Linear(32, 8)).requires_grad_(False)
    stand_in, x = remote(model), torch.randn(2, 3, 8)
    assert len(program(stand_in, x).operations) == 3
    torch.testing.assert_close(stand_in(x), model(x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_convolution_takes_in_its_batch_norm_residual_and_activation(c, dtype):
    def block(first, second, x):
        y = first(x).relu()
        return (second(y) + y).relu().mean((2, 3))

    torch.manual_seed(0)
    parts = [
        nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, bias=bias), nn.BatchNorm2d(8)) for bias in (True, False)
    ]
    model, x = Calling(block, *parts).eval().requires_grad_(False), torch.randn(2, 8, 5, 6).to(dtype)
    for each in model.state_dict().values():
        each += torch.rand_like(each) / 4 if each.is_floating_point() else 0
    stand_in = remote(model.to(dtype))
    kinds = [line.split()[0] for line in program(stand_in, x).operations]
    assert kinds == ["map", "gemm", "gemm", "reduce"]
    tolerance = max(2 * torch.finfo(dtype).eps, 1e-5)
    torch.testing.assert_close(stand_in(x).float(), model.float()(x.float()), rtol=tolerance, atol=tolerance)


def test_large_tensors_pass_through_shared_memory_that_is_used_again(c):
    model, x = remote(Calling(lambda x, i: (x.T * 2, i + 1)), client=c), torch.randn(3, 300, 400)
    i = torch.arange(100_000)
    with torch.inference_mode():
        first = model(x[0], i)
    regions, second = len(c._connection._regions), model(x[1], -i)
    assert len(c._connection._regions) == regions == 4
    torch.testing.assert_close([first, second], [(x[0].T * 2, i + 1), (x[1].T * 2, 1 - i)], rtol=0, atol=0)


def fail_silently(_):
    raise NotImplementedError


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (nn.ConvTranspose2d(4, 4, 2), r"conv.* in parts\.0 \(ConvTranspose2d\)"),
        (nn.Dropout(), r"dropout.* in parts\.0 .*call eval"),
        (nn.BatchNorm2d(4), "call eval|writes to"),
        (Calling(lambda x: x + torch.randn(8)), "randn.* it is random"),
        (Calling(torch.fft.fft), r"fft.* in parts\.0"),
        (Calling(lambda x: x[x > 0]), "depends on the data"),
        (Calling(lambda x: x.index_put([x > 0], x[0, 0, 0])), "depends on the data"),
        (Calling(lambda x: x if x.sum() > 0 else -x), r"torch.export cannot capture parts\.0 \(Calling\)"),
        (nn.Sequential(nn.ReLU(), nn.Linear(7, 7)), r"cannot capture parts\.0\.1 \(Linear\)"),
        (Calling(fail_silently), r"parts\.0 \(Calling\): NotImplementedError"),
        (Calling(lambda x: x.add_(1)), "writes to"),
        (Calling(lambda x: x.long() * 2**40), "does not fit the 32 bits"),
        (Calling(lambda x: x.abs().byte() + 255), "wrap around in torch.uint8"),
    ],
)
def test_what_cannot_be_lowered_is_named(c, part, message):
    with pytest.raises(LoweringError, match=message):
        remote(Calling(lambda inner, x: inner(x), part))(torch.randn(2, 4, 6, 8))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x * 3,
        lambda x: x * 40000 + x * 40000,
        lambda x: -(x * 40000) - x * 40000,
        lambda x: x**3,
        lambda x: (x * 40000).sum(),
        lambda x: (x * 40000).cumsum(0),
        lambda x: (x * 1e6).long(),
    ],
)
def test_integers_that_outgrow_the_device_are_noticed(c, function):
    model, small = remote(Calling(function)), torch.tensor([1000, -7, 1200])
    assert torch.equal(model(small), function(small))
    with pytest.raises(IndexError, match="outgrown the 32 bits"):
        model(torch.tensor([40000, -7, 40000]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: torch.where(x > 0, i, 0),
        lambda x, i: torch.where(i > 2**24, x, 0),
        lambda x, i: (i == 2**24) & (x > 0),
        lambda x, i: ((x > 0) & (x < 9)) * i.int(),
        lambda x, _: x.half().float(),
    ],
)
def test_joined_maps_keep_the_bits_of_integers_and_casts(c, function):
    x, i = torch.tensor([0.1, 1e5, 0.3]), torch.tensor([2**24 + 1, 2**24, 2**24 + 3])
    assert torch.equal(remote(Calling(lambda pair: function(*pair)))((x, i)), function(x, i))


def test_a_number_from_a_tensor_may_go_unused(c):
    def function(x):
        torch.ones(x[0].item())
        return x + 1

    assert remote(Calling(function))(torch.tensor([3, 4])).tolist() == [4, 5]


def test_bad_arguments_are_refused(c):
    model = nn.Sequential(nn.Embedding(5, 32), nn.Linear(32, 4))
    with pytest.raises(IndexError):
        remote(model)(torch.tensor([1, 5]))
    with pytest.raises(OverflowError):
        remote(model)(torch.tensor([2**32]))
    with pytest.raises(LoweringError, match="no backward pass"):
        remote(model[1])(torch.ones(32, requires_grad=True))
    with pytest.raises(ValueError, match="no module matches 'head'"):
        remote(model, "mxfp4", exclude="head")
    model[1].weight.data[0, 0] = torch.nan
    with pytest.raises(ValueError, match=r"1\.weight holds NaN"):
        remote(model, "mxfp4")
    with pytest.raises(ValueError, match="meta device"):
        remote(model.to("meta"))
