"""Pretrained models, their calibration data, and their scores on data that is kept apart."""

import csv
import lzma
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
import transformers
from PIL import Image


class Task(NamedTuple):
    model: torch.nn.Module
    include: str
    keep: float
    calibration: list
    #: A model's score on the test data, and what that score is.
    score: Callable
    metric: str


def batched(items, size):
    return [items[n : n + size] for n in range(0, len(items), size)]


def language_model(data, name, include, keep):
    """WikiText-2: calibrate on `valid`, and score 64 sequences of 256 tokens from `test`."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def sequences(split):
        text = lzma.decompress((data / "wikitext2" / f"{split}.txt.xz").read_bytes()).decode()
        tokens = tokenizer(text, return_tensors="pt", verbose=False).input_ids[0]
        return tokens[: len(tokens) // 256 * 256].view(-1, 256)

    test = sequences("test")[:64]

    def perplexity(model):
        return np.exp(np.mean([model(x, labels=x).loss.item() for x in test.split(2)]))

    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    calibration = [{"input_ids": x} for x in sequences("valid").split(4)]
    return Task(model, include, keep, calibration, perplexity, "perplexity")


def sst2(data, split):
    with lzma.open(data / "sst2" / f"{split}.tsv.xz", "rt", encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    return [(row["text"], int(row["label"])) for row in rows]


def training_sentences(data):
    """Return batches of the training texts, without labels, each of about one length."""
    texts = sorted((text for text, _ in sst2(data, "train") if len(text.split()) >= 8), key=len)
    return batched(texts, 32)


def distilbert(data):
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def encode(texts):
        return dict(tokenizer(list(texts), padding=True, return_tensors="pt"))

    def accuracy(model):
        parts = (zip(*rows, strict=True) for rows in batched(sst2(data, "dev"), 32))
        hits = [model(**encode(x)).logits.argmax(1) == torch.tensor(y) for x, y in parts]
        return 100 * torch.cat(hits).float().mean().item()

    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    calibration = list(map(encode, training_sentences(data)))
    return Task(model, "distilbert.transformer.*", 0.25, calibration, accuracy, "accuracy")


def t5(data):
    """T5 was trained on SST-2 too, as a text-to-text task."""
    tokenizer = transformers.AutoTokenizer.from_pretrained("google-t5/t5-small")
    answers = torch.tensor([tokenizer(word).input_ids[0] for word in ("negative", "positive")])

    def encode(texts):
        prompts = [f"sst2 sentence: {text}" for text in texts]
        start = torch.zeros(len(prompts), 1, dtype=torch.long)
        return {**tokenizer(prompts, padding=True, return_tensors="pt"), "decoder_input_ids": start}

    def accuracy(model):
        parts = (zip(*rows, strict=True) for rows in batched(sst2(data, "dev"), 32))
        hits = [answers[list(y)] == model(**encode(x)).logits[:, 0].argmax(1) for x, y in parts]
        return 100 * torch.cat(hits).float().mean().item()

    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    calibration = list(map(encode, training_sentences(data)))
    return Task(model, "*.block.*", 0.25, calibration, accuracy, "accuracy")


def minilm(data):
    """How many of SST-2's dev sentences keep their nearest neighbour among the others."""
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name, add_pooling_layer=False)

    def encode(texts):
        return dict(tokenizer(texts, padding=True, return_tensors="pt"))

    def neighbours(model):
        batches = map(encode, batched([text for text, _ in sst2(data, "dev")], 32))
        sums = [(model(**x)[0] * x["attention_mask"][..., None]).sum(1) for x in batches]
        vectors = torch.nn.functional.normalize(torch.cat(sums))
        return (vectors @ vectors.T).fill_diagonal_(-1).argmax(1)

    def agreement(other):
        return 100 * (neighbours(other) == neighbours(model)).float().mean().item()

    calibration = list(map(encode, training_sentences(data)))
    return Task(model, "encoder.*", 0.5, calibration, agreement, "same neighbour, %")


def image_model(data, name, include):
    """Calibrate on the odd-numbered sample images, and score the even-numbered ones."""
    folder = data / "imagenet_sample"
    with (folder / "labels.csv").open() as file:
        rows = list(csv.DictReader(file))
    processor = transformers.AutoImageProcessor.from_pretrained(name)

    def encode(rows):
        images = [Image.open(folder / row["file"]).convert("RGB") for row in rows]
        return dict(processor(images, return_tensors="pt"))

    def accuracy(model):
        guesses = torch.cat([model(**encode(x)).logits.argmax(1) for x in batched(rows[::2], 10)])
        return 100 * np.mean(guesses.numpy() == [int(row["class_index"]) for row in rows[::2]])

    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    odd = [rows[1::2][n] for n in np.random.default_rng(0).permutation(len(rows) // 2)]
    return Task(model, include, 0.5, list(map(encode, batched(odd, 8))), accuracy, "accuracy")


def dinov2(data):
    """How often the middle half of every fourth image finds that image among them all."""
    folder, name = data / "imagenet_sample", "facebook/dinov2-small"
    with (folder / "labels.csv").open() as file:
        images = [Image.open(folder / row["file"]).convert("RGB") for row in csv.DictReader(file)]
    processor = transformers.AutoImageProcessor.from_pretrained(name)

    def encode(images):
        return dict(processor(images, return_tensors="pt"))

    def vectors(model, images):
        parts = [model(**encode(x)).pooler_output for x in batched(images, 10)]
        return torch.nn.functional.normalize(torch.cat(parts))

    def recall(model):
        whole = images[::4]
        crops = [x.crop(tuple(k * side // 4 for k in (1, 3) for side in x.size)) for x in whole]
        found = (vectors(model, crops) @ vectors(model, whole).T).argmax(1)
        return 100 * (found == torch.arange(len(whole))).float().mean().item()

    calibration = list(map(encode, batched(images[1::2], 8)))
    model = transformers.AutoModel.from_pretrained(name)
    return Task(model, "encoder.*", 0.5, calibration, recall, "images found, %")


TASKS = {
    "distilgpt2": lambda data: language_model(
        data, "distilbert/distilgpt2", "transformer.h.*", 0.5
    ),
    "distilbert": distilbert,
    "resnet": lambda data: image_model(data, "microsoft/resnet-50", "resnet.encoder.*"),
    "t5": t5,
    "minilm": minilm,
    "dinov2": dinov2,
}
