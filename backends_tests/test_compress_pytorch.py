"""Compression of PyTorch modules, against the original module."""

import copy

import pytest

import gtnly as gt
from gtnly.compression.formats import FORMATS

pytestmark = pytest.mark.only("pytorch")
FULL = {"rank": 10**6, "heal": 2}


@pytest.fixture(autouse=True)
def _torch():
    global torch, nn
    import torch
    from torch import nn

    torch.manual_seed(0)


torch = nn = None


def same(small, model, *args, tolerance=2e-4, **kwargs):
    with torch.no_grad():
        torch.testing.assert_close(
            small(*args, **kwargs), model(*args, **kwargs), atol=tolerance, rtol=0
        )


def count(model):
    return sum(x.numel() for x in model.parameters())


def mlp():
    return nn.Sequential(
        nn.Linear(32, 48),
        nn.ReLU(inplace=True),
        nn.Linear(48, 48, bias=False),
        nn.BatchNorm1d(48),
        nn.Linear(48, 8),
    )


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("bias", [True, False])
def test_a_linear_layer_at_full_rank(format, bias):
    model = nn.Linear(23, 17, bias=bias)
    small, _ = gt.compress(model, calibration=[torch.randn(4, 5, 23)] * 2, format=format, **FULL)
    assert (small.bias is not None, small.in_features) == (bias, 23)
    for shape in [(23,), (3, 23), (2, 3, 4, 23), (0, 23)]:
        same(small, model, torch.randn(shape))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("axes", "options"),
    [
        (2, {"stride": (2, 1), "padding": (1, 0)}),
        (2, {"dilation": 2, "padding": "same", "padding_mode": "reflect"}),
        (2, {"padding": 1, "padding_mode": "circular", "groups": 2, "bias": False}),
        (1, {"padding": 2, "padding_mode": "replicate", "stride": 3}),
        (3, {"padding": "valid"}),
    ],
)
def test_a_convolution_at_full_rank(format, axes, options):
    model, x = getattr(nn, f"Conv{axes}d")(4, 6, 3, **options), torch.randn(4, 4, *[7] * axes)
    small, report = gt.compress(model, calibration=[x], format=format, **FULL)
    assert report.layers[0].format == format
    same(small, model, torch.randn_like(x))


def test_a_convolutional_network_is_compressed_to_its_budget():
    model = nn.Sequential(
        nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3, 2), nn.ReLU(), nn.Conv2d(64, 64, 1)
    )
    x = torch.randn(32, 3, 12, 12).cumsum(-1)
    small, report = gt.compress(model, 0.4, calibration=x.split(4), heal=10)
    plain, _ = gt.compress(model, 0.4, weights_only=True)
    assert count(small) <= 0.4 * count(model)
    assert report.multiply_adds[1] < 0.6 * report.multiply_adds[0]
    assert (small(x) - model(x)).norm() < 0.6 * (plain(x) - model(x)).norm()


def test_what_cannot_be_compressed_is_reported_and_kept():
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(9, 8, max_norm=0.5)
            self.up, self.each = nn.ConvTranspose1d(8, 8, 1), nn.Conv1d(8, 8, 1, groups=8)
            self.lstm, self.own, self.hooked = nn.LSTM(8, 8), Doubled(8, 8), nn.Linear(8, 8)
            self.normed = nn.utils.parametrizations.weight_norm(nn.Linear(8, 8))
            self.tied, self.read, self.plain = (nn.Linear(8, 8) for _ in range(3))
            self.tied.weight = self.own.weight
            self.hooked.register_forward_hook(lambda module, x, y: -y)

        def forward(self, tokens):
            x = self.lstm(self.each(self.up(self.table(tokens).mT)).mT)[0]
            return self.plain(self.tied(self.normed(self.hooked(self.own(x))))) @ self.read.weight

    model, tokens = Model(), torch.randint(9, (8, 5))
    before = copy.deepcopy(model.state_dict())
    small, report = gt.compress(model, calibration=[tokens], **FULL)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    skipped = {name.split(".")[0] for name in report.skipped}
    assert skipped == {"table", "up", "each", "lstm", "own", "hooked", "normed", "tied", "read"}
    same(small, model, tokens)
    small, report = gt.compress(model, rank=8, weights_only=True)  # the parent reads `weight`
    assert "read" not in report.skipped
    same(small, model, tokens)
    small(tokens).sum().backward()
    assert all(x.grad is not None for x in small.read.operator.parameters())
    with pytest.raises(TypeError, match="no weight to change"):
        nn.init.zeros_(small.read.weight)


def test_tied_weights_stay_tied_and_padding_idx_is_kept(tmp_path):
    def build():
        model = nn.Sequential(nn.Embedding(769, 32, padding_idx=3), nn.Tanh(), nn.Linear(32, 769))
        model[2].weight = model[0].weight
        return model

    model, tokens = build(), torch.randint(769, (16, 8))
    for format in ("lowrank", "tt"):
        small, report = gt.compress(
            model, 0.5, calibration=tokens.split(4), include="0", format=format, heal=2
        )
        gt.save(small, tmp_path)
        for result in (small, gt.load(tmp_path, like=build()), copy.deepcopy(small)):
            assert count(result) == report.parameters[1] <= 0.5 * count(model)
            assert set(result[0].parameters()) < set(result[2].parameters())
            same(result, small, tokens, tolerance=0)
            padding = result[0](torch.tensor([3]))
            assert (result[0].padding_idx, padding.abs().max()) == (3, 0)
            assert not any(
                g.any() for g in torch.autograd.grad(padding.sum(), list(result[0].parameters()))
            )


@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize("options", [{}, {"kdim": 6, "vdim": 10, "bias": False}])
def test_multihead_attention(batch_first, options):
    model = nn.MultiheadAttention(16, 4, batch_first=batch_first, **options).eval()
    q, k, v = torch.randn(5, 5, 16), torch.randn(5, 5, model.kdim), torch.randn(5, 5, model.vdim)
    small, report = gt.compress(model, calibration=[(q, k, v)] * 2, **FULL)
    assert [layer.format for layer in report.layers] == ["lowrank"] * 4
    padding, causal = torch.arange(5).expand(5, 5) > 3, torch.ones(5, 5).triu(1).bool()
    same(small, model, q[0], k[0], v[0], padding[0])
    same(small, model, q, k, v, padding, attn_mask=causal, average_attn_weights=False)
    same(small, model, q, k, v, attn_mask=torch.randn(20, 5, 5), need_weights=False)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("include", ["*", "*.1.linear1", "*.out_proj"])
def test_torchs_transformer(include, tmp_path):
    def build():
        return nn.Transformer(16, 2, 2, 2, 32, batch_first=True).eval()

    model, x, y = build(), torch.randn(4, 6, 16), torch.randn(4, 5, 16)
    padding = torch.arange(6) >= torch.tensor([[6], [3], [4], [5]])
    batch = {
        "src": x,
        "tgt": y,
        "src_key_padding_mask": padding,
        "memory_key_padding_mask": padding,
    }
    small, report = gt.compress(model, calibration=[batch] * 2, include=include, **FULL)
    assert set(report.skipped.values()) <= {"not included"}
    same(small, model, **batch)
    small, report = gt.compress(model, 0.5, calibration=[batch] * 2, include=include, heal=2)
    assert count(small) == report.parameters[1] < count(model)
    gt.save(small, tmp_path)
    for like in (build(), small):
        same(gt.load(tmp_path, like=like), small, tolerance=0, **batch)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_dtype_mode_and_frozen_flags_are_kept(dtype, tmp_path):
    model = mlp().to(getattr(torch, dtype)).train()
    model[0].weight.requires_grad_(False)
    model[4].eval()
    before, x = copy.deepcopy(model.state_dict()), torch.randn(64, 32)
    small, _ = gt.compress(model, rank=8, calibration=x.split(16), heal=3)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(p.grad is None for p in model.parameters())
    assert [m.training for m in small] == [m.training for m in model] == [True] * 4 + [False]
    assert not {p.data_ptr() for p in small.state_dict().values()} & {
        p.data_ptr() for p in model.state_dict().values()
    }
    gt.save(small, tmp_path)
    (file,) = tmp_path.glob("*.safetensors")
    assert file.stat().st_size < 2500 + count(small) * model[0].weight.itemsize
    for result in (small, gt.load(tmp_path, like=mlp())):
        assert {p.dtype for p in result.parameters()} == {model[0].weight.dtype}
        frozen = {name for name, p in result.named_parameters() if not p.requires_grad}
        assert frozen == {"0.operator.cores.0", "0.operator.cores.1"}
        same(result.eval(), small.eval(), x.to(model[0].weight.dtype), tolerance=0)


def test_it_fine_tunes_exports_and_takes_a_loader():
    x = torch.randn(64, 32)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x), 8, shuffle=True)
    model = mlp().eval()
    with torch.inference_mode():  # as a caller may well have it
        small, _ = gt.compress(model, 0.5, calibration=loader, heal=2)
    exported = torch.export.export(small, (x,), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    same(exported.module(), small, x[:5])
    optimizer, first = torch.optim.Adam(small.parameters(), 0.01), small(x).square().mean().item()
    for _ in range(20):
        optimizer.zero_grad()
        (loss := small(x).square().mean()).backward()
        optimizer.step()
    assert loss < 0.5 * first
    with pytest.raises(TypeError, match="leave labels out"):
        gt.compress(mlp(), 0.5, calibration=[(x, torch.zeros(64))])


def test_a_failure_leaves_the_original_untouched():
    def data():
        yield from torch.randn(70, 4, 32)
        raise OSError("the disk is gone")

    model = mlp()
    before, text = copy.deepcopy(model.state_dict()), repr(model)
    with pytest.raises(OSError, match="disk is gone"):
        gt.compress(model, 0.5, calibration=data())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert (repr(model), model.training) == (text, True)


def test_loading_needs_the_same_model_and_never_decomposes(tmp_path, monkeypatch):
    gt.save(gt.compress(mlp(), 0.5, weights_only=True)[0], tmp_path)
    monkeypatch.setattr("gtnly.decompose.run.Run", None)
    like = mlp()
    before = copy.deepcopy(like.state_dict())
    assert count(gt.load(tmp_path, like=like)) < count(like)
    torch.testing.assert_close(like.state_dict(), before, rtol=0, atol=0)
    with pytest.raises(gt.FormatError, match="like=model"):
        gt.load(tmp_path)
    wider, longer = mlp(), mlp().append(nn.Linear(8, 8))
    wider[0] = nn.Linear(33, 48)
    for other in (wider, longer, mlp()[:3]):
        with pytest.raises(gt.FormatError, match="another"):
            gt.load(tmp_path, like=other)


def test_buffers_outside_the_state_dict_may_come_and_go(tmp_path):
    def build(buffer, persistent=False):
        model = nn.Sequential(nn.Linear(16, 16))
        model.register_buffer(buffer, torch.ones(2), persistent)
        return model

    gt.save(small := gt.compress(build("old"), 0.5, weights_only=True)[0], tmp_path)
    x, loaded = torch.randn(2, 16), gt.load(tmp_path, like=build("new"))
    same(loaded, small, x)
    assert loaded.new.tolist() == [1, 1]
    with pytest.raises(gt.FormatError, match="has no new"):
        gt.load(tmp_path, like=build("new", persistent=True))
