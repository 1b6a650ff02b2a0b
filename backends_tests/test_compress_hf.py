"""Compression of tiny Hugging Face models, in Python and on the command line."""

import json

import numpy as np
import pytest

import gtnly as gt
from gtnly.cli import main

pytestmark = pytest.mark.only("pytorch")
NAMES = ["gpt2", "llama", "bert", "t5", "vit"]
torch = transformers = None


@pytest.fixture(autouse=True)
def _libraries():
    global torch, transformers
    import torch
    import transformers

    torch.manual_seed(0)


def build(name, **options):
    t = transformers
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    }
    sizes |= {"initializer_range": 0.2, **options}
    text = {"vocab_size": 61, "max_position_embeddings": 24, "bos_token_id": 1, "eos_token_id": 2}
    return {
        "gpt2": lambda: t.GPT2LMHeadModel(t.GPT2Config(**sizes, **text)),
        "llama": lambda: t.LlamaForCausalLM(t.LlamaConfig(**sizes, **text, num_key_value_heads=1)),
        "bert": lambda: t.BertForSequenceClassification(t.BertConfig(**sizes, **text)),
        "t5": lambda: t.T5ForConditionalGeneration(
            t.T5Config(
                vocab_size=61,
                d_model=32,
                d_kv=8,
                d_ff=48,
                num_layers=2,
                num_heads=2,
                decoder_start_token_id=0,
            )
        ),
        "vit": lambda: t.ViTForImageClassification(
            t.ViTConfig(**sizes, image_size=16, patch_size=4)
        ),
    }[name]().eval()


def batch(name):
    if name == "vit":
        return {"pixel_values": torch.randn(4, 3, 16, 16)}
    mask = (torch.arange(10) < torch.tensor([[10], [7], [4], [9]])).long()
    tokens = {"input_ids": torch.randint(3, 61, (4, 10)), "attention_mask": mask}
    return tokens | ({"decoder_input_ids": torch.randint(3, 61, (4, 10))} if name == "t5" else {})


def same(small, model, name, tolerance):
    inputs = batch(name)
    with torch.no_grad():
        torch.testing.assert_close(
            small(**inputs).logits, model(**inputs).logits, atol=tolerance, rtol=0
        )
    if model.can_generate():
        options = {"max_new_tokens": 8, "do_sample": False, "pad_token_id": 0}
        first, second = (m.generate(inputs["input_ids"][:1], **options) for m in (small, model))
        assert first.tolist() == second.tolist()


def count(model):
    return sum(x.numel() for x in model.parameters())


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("format", ["lowrank", "tt"])
def test_equal_outputs_at_full_rank(name, format):
    model = build(name)
    small, report = gt.compress(
        model, rank=10**6, format=format, calibration=[batch(name), batch(name)], heal=2
    )
    assert all(layer.format == format for layer in report.layers if layer.shape)
    same(small, model, name, 2e-3)


@pytest.mark.parametrize("name", NAMES)
def test_the_folder_alone_rebuilds_it_and_from_pretrained_fails(name, tmp_path):
    model = build(name)
    if model.can_generate():
        model.generation_config.repetition_penalty = 1.5
    small, report = gt.compress(model, 0.5, calibration=[batch(name) for _ in range(4)], heal=3)
    assert report.measure == "KL divergence"
    assert count(small) == report.parameters[1] < 0.6 * count(model)
    gt.save(small, tmp_path / "a")
    loaded = gt.load(tmp_path / "a")
    loaded.save_pretrained(tmp_path / "b")
    small.save_pretrained(tmp_path / "c")
    for folder in sorted(tmp_path.iterdir()):
        loaded = gt.load(folder)
        assert (type(loaded), count(loaded)) == (type(model), count(small))
        same(loaded, small, name, 0)
        with pytest.raises(OSError, match="no file named"):
            type(model).from_pretrained(folder)


@pytest.mark.parametrize("name", NAMES)
def test_by_blocks(name, tmp_path):
    model, data = build(name), [batch(name) for _ in range(4)]
    small = gt.compress(model, rank=10**6, calibration=data, heal=2, by_blocks=True)[0]
    same(small, model, name, 2e-3)
    small, report = gt.compress(model, 0.5, calibration=iter(data), heal=2, by_blocks=True)
    assert count(small) == report.parameters[1] < count(model)
    assert 0.45 < report.keep <= 0.5
    assert "outside the blocks" in report.skipped.values()
    assert all(x.requires_grad for x in small.parameters())
    with torch.no_grad():
        p, q = (m(**data[-1]).logits.log_softmax(-1) for m in (model, small))
    kl = (p.exp() * (p - q)).sum(-1)
    kl = kl[data[-1]["attention_mask"].bool()] if name in ("gpt2", "llama") else kl
    assert report.drift == pytest.approx(kl.mean().item(), 1e-3)
    small.save_pretrained(tmp_path)
    same(gt.load(tmp_path), small, name, 0)
    for options in ({"dry_run": True}, {"weights_only": True}):
        assert 0.4 < gt.compress(model, 0.5, by_blocks=True, **options)[1].keep <= 0.5


def test_by_blocks_refuses_blocks_that_it_cannot_take_apart():
    class Twice(torch.nn.Sequential):
        def forward(self, x):
            return super().forward(super().forward(x))

    layers, x = [torch.nn.Linear(32, 32) for _ in range(2)], torch.randn(64, 32)
    for model, message in [
        (Twice(*layers), "runs again"),
        (torch.nn.Sequential(*layers, layers[0]), "shares a weight"),
        (layers[0], "found no selected layer"),
    ]:
        with pytest.raises(ValueError, match=message):
            gt.compress(model, 0.5, calibration=x, heal=False, by_blocks=True)


@pytest.mark.parametrize("by_blocks", [False, True])
@pytest.mark.parametrize("name", ["gpt2", "bert", "t5"])
def test_padded_positions_are_left_out(name, by_blocks):
    model, data = build(name), [batch(name) for _ in range(4)]
    other = [{**x, "input_ids": x["input_ids"].where(x["attention_mask"].bool(), 5)} for x in data]
    first, second = (
        gt.compress(model, 0.5, calibration=x, format="lowrank", heal=False, by_blocks=by_blocks)[0]
        for x in (data, other)
    )
    same(first, second, name, 1e-3)


def test_large_logits_in_parts_give_the_same_drift(monkeypatch):
    model, data = build("gpt2"), [batch("gpt2") for _ in range(3)]
    monkeypatch.setattr("gtnly.compression.student._LOGITS", 100)
    for include in ("transformer.h", "*"):
        small, report = gt.compress(model, 0.5, calibration=iter(data), include=include, heal=20)
        with torch.no_grad():
            p, q = (
                m(**data[-1]).logits[data[-1]["attention_mask"].bool()].log_softmax(-1)
                for m in (model, small)
            )
        assert report.drift == pytest.approx((p.exp() * (p - q)).sum(-1).mean().item(), rel=1e-3)
        assert report.healing_steps == 20


def test_a_causal_model_samples_its_own_data_and_no_other_does():
    model, state = build("llama"), torch.get_rng_state()
    lengths = []
    model.register_forward_pre_hook(lambda _, args: lengths.extend(x.shape[1] for x in args))
    small, report = gt.compress(model, 0.6, heal=20)
    assert set(lengths) == {1}  # sampling reuses the keys and values of earlier tokens
    assert torch.equal(state, torch.get_rng_state())
    assert "sampled itself" in str(report)
    plain, tokens = gt.compress(model, 0.6, weights_only=True)[0], batch("llama")["input_ids"]
    with torch.no_grad():
        p, ours, theirs = (m(tokens).logits.log_softmax(-1) for m in (model, small, plain))
    assert (p.exp() * (p - ours)).sum() < (p.exp() * (p - theirs)).sum()
    for name in ("bert", "t5", "vit"):
        with pytest.raises(ValueError, match="weights_only=True"):
            gt.compress(build(name), 0.5)


def test_an_encoder_decoder_writes_its_own_decoder_inputs():
    data = [{"input_ids": torch.randint(3, 61, (4, 10))} for _ in range(2)]
    assert gt.compress(build("t5"), 0.5, calibration=data, heal=2)[1].keep <= 0.5


def test_a_description_cannot_name_code(tmp_path):
    gt.save(gt.compress(build("llama"), 0.5, weights_only=True)[0], tmp_path)
    contents = json.loads((tmp_path / "gtnly.json").read_text())
    contents["model"]["config"] |= {
        "_attn_implementation": "someone/kernel",
        "auto_map": {"AutoModel": "a.B"},
    }
    (tmp_path / "gtnly.json").write_text(json.dumps(contents))
    assert gt.load(tmp_path).config._attn_implementation == "sdpa"
    contents["model"]["class"] = "pipeline"
    (tmp_path / "gtnly.json").write_text(json.dumps(contents))
    with pytest.raises(gt.FormatError, match="no model 'pipeline'"):
        gt.load(tmp_path)


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """Saved models with their processors, a text file, and a folder of images."""
    from PIL import Image

    monkeypatch.chdir(tmp_path)
    words = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]", *(f"w{n}" for n in range(56))]
    tokenizer = transformers.BertTokenizer(vocab={word: n for n, word in enumerate(words)})
    for name in ("gpt2", "bert", "vit"):
        build(name).save_pretrained(name)
    for name in ("gpt2", "bert"):
        tokenizer.save_pretrained(name)
    kind = getattr(transformers, "ViTImageProcessorPil", None) or transformers.ViTImageProcessor
    kind(size={"height": 16, "width": 16}).save_pretrained("vit")
    rng = np.random.default_rng(0)
    lines = [" ".join(rng.choice(words[5:], rng.integers(3, 30))) for _ in range(40)]
    (tmp_path / "text.txt").write_text("\n".join(lines))
    (tmp_path / "images" / "cats").mkdir(parents=True)
    for n, suffix in enumerate(["JPG", "png", "jpeg"] * 3):
        Image.fromarray(rng.integers(256, size=(20, 30), dtype="uint8")).save(
            f"images/cats/{n}.{suffix}"
        )
    (tmp_path / "images" / "._0.JPG").write_text("not an image")
    return tmp_path


@pytest.mark.parametrize(
    ("name", "data"), [("gpt2", "text.txt"), ("bert", "text.txt"), ("vit", "images")]
)
def test_the_command(name, data, folders, capsys):
    assert main(f"compress {name} --keep 0.5 --calibration {data} --heal 2 --out a/b".split()) == 0
    report = json.loads((folders / "a/b/report.json").read_text())
    assert count(gt.load("a/b")) == report["parameters"][1]
    assert report["layers"][1]["name"] in capsys.readouterr().out
    assert "data:image/svg" in (folders / "a/b/report.html").read_text()
    if name == "vit":
        assert transformers.AutoImageProcessor.from_pretrained("a/b").size["height"] == 16
    else:
        assert transformers.AutoTokenizer.from_pretrained("a/b")("w3").input_ids == [1, 8, 2]


def test_text_as_people_save_it_gives_the_same_model(folders):
    text = (folders / "text.txt").read_text()
    (folders / "other.txt").write_bytes(("\ufeff\n" + text.replace("\n", " \r\n\r\n")).encode())
    for name in ("text", "other"):
        assert (
            main(
                f"compress bert --keep 0.5 --calibration {name}.txt --no-heal --out {name}".split()
            )
            == 0
        )
    same(gt.load("text"), gt.load("other"), "bert", 0)


def test_the_command_refuses_early_and_a_dry_run_writes_nothing(folders, capsys):
    (folders / "wide.txt").write_text("w1 w2", "utf-16")
    before = set(folders.rglob("*"))
    assert main(["compress", "bert", "--keep", "0.5", "--dry-run", "--include", "*.query"]) == 0
    assert "not included" in capsys.readouterr().out
    for flags, message in {
        "bert --keep 0.5": "--out",
        "bert --keep 0.5 --out x": "--weights-only",
        "bert --keep 0.5 --out bert --overwrite": "own folder",
        "bert --keep 0.5 --out vit": "not empty",
        "bert --keep 0.5 --out text.txt/x": "not a folder",
        "bert --keep 0.5 --out x --calibration images": "a text file",
        "vit --keep 0.5 --out x --calibration text.txt": "folder of images",
        "bert --keep 0.5 --out x --calibration wide.txt": "UTF-8",
        "bert --keep 0.5 --out x --calibration none.txt": "no file",
        "bert --tol 0.1 --out x": "bare",
        "bert/model.safetensors --keep 0.5 --out x": "--tol",
    }.items():
        assert main(["compress", *flags.split()]) == 2
        assert message in capsys.readouterr().err, flags
    assert set(folders.rglob("*")) == before


def test_a_bare_file_is_compressed_and_expanded(folders):
    assert (
        main(["compress", "bert/model.safetensors", "--tol", "0.6", "--out", "small.safetensors"])
        == 0
    )
    assert (folders / "small.safetensors").stat().st_size < 0.8 * (
        folders / "bert/model.safetensors"
    ).stat().st_size
    before = transformers.AutoModel.from_pretrained("bert").state_dict()
    assert (
        main(["expand", "small.safetensors", "--out", "bert/model.safetensors", "--overwrite"]) == 0
    )
    for name, x in transformers.AutoModel.from_pretrained("bert").state_dict().items():
        assert (x - before[name]).norm() <= 0.6 * before[name].norm()


def test_names_stay_text_in_the_page():
    from gtnly.cli.compress import _page

    model = torch.nn.Sequential()
    model.add_module("<script>$x^$", torch.nn.Linear(16, 16))
    page = _page(gt.compress(model, 0.5, weights_only=True)[1], "<b>").decode()
    assert "&lt;script&gt;$x^$" in page
    assert "<script" not in page
    assert "<b>" not in page
