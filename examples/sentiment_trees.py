"""Rate sentences in five classes with a Tree-LSTM whose children meet in a factorized tensor.

python examples/sentiment_trees.py --data DIR [--format cp] [--vectors none]

DIR holds train.txt, dev.txt and test.txt of the Stanford Sentiment Treebank (Socher et al., 2013),
from nlp.stanford.edu/sentiment. Their RNTN scores 45.7% on the roots.

Word vectors are the embedding table of a pretrained model, which is downloaded, and needs
`pip install ".[hf]"`. None of its layers is used. With `--vectors none` they are learned from
scratch. The roots of dev.txt choose the epoch. The last line of output is JSON.
"""

import json
import sys

import numpy as np

import gtnly as gt
from arguments import folder_with, parsed

CLASSES, SIZE, HIDDEN = "01234", 300, 128
RANKS = {"sum": None, "cp": 256, "tt": 16, "tucker": (24, 24, 128)}


def pretrained(name, words):
    """Return each word's vector: the sum of its pieces', on their principal axes."""
    try:
        from huggingface_hub import hf_hub_download
        from safetensors import safe_open
        from tokenizers import Tokenizer
    except ImportError:
        sys.exit('Pretrained vectors need `pip install ".[hf]"`. Or pass --vectors none.')
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    tokenizer.no_padding()
    with safe_open(hf_hub_download(name, "model.safetensors"), "numpy") as file:
        names = file.keys()
        table = file.get_tensor(next(x for x in names if x.endswith("word_embeddings.weight")))
    pieces = tokenizer.encode_batch(words, add_special_tokens=False)
    table = table - table.mean(0)
    rows = np.array([table[x.ids].sum(0) / max(len(x.ids), 1) ** 0.5 for x in pieces])
    rows = rows @ np.linalg.eigh(table.T @ table)[1][:, -SIZE:]
    return np.vstack([np.zeros(rows.shape[1]), rows / rows.std()])


def show(model, history):
    print(f"epoch {history.epochs}: dev {history['val_accuracy'][-1]:.3f}", flush=True)


def main():
    args = parsed(__doc__, format="cp", vectors="distilbert/distilbert-base-uncased", epochs=10)
    folder = folder_with(args.data, "dev.txt*", "sst_trees")
    forests = [gt.data.read_trees(next(folder.glob(f"{x}.txt*"))) for x in ("train", "dev", "test")]
    if args.vectors == "none":
        words = forests[0].words
        embedding = gt.nn.Embedding(len(words) + 1, 64)
    else:  # the table is fixed, so it may as well hold every word
        words = sorted({word for forest in forests for word in forest.words})
        embedding = gt.nn.Embedding(pretrained(args.vectors, words)).freeze()
    train, dev, test = (((x.tokens(words), x.parents), x.targets(CLASSES)) for x in forests)
    for _, targets in (dev, test):
        targets[:, 1:] = np.nan  # score the roots alone

    sizes = embedding.table.shape[1], HIDDEN
    layer = gt.nn.TreeLSTM(*sizes, 2, args.format, RANKS[args.format], leaves_only=True)
    model = gt.models.TreeClassifier(embedding, layer, len(CLASSES), dropout=0.25)
    scoring = {"loss": "cross_entropy", "metrics": "accuracy"}
    history = gt.fit(
        model,
        train,
        validation=dev,
        **scoring,
        epochs=args.epochs,
        batch_size=64,
        optimizer=gt.train.AdamW(0.003, weight_decay=0.1),
        schedule=gt.train.warmup(0.05, "linear"),
        clip=1.0,
        patience=args.epochs,
        monitor="val_accuracy",
        callbacks=show,
    )
    accuracy, best = gt.evaluate(model, test, **scoring)["accuracy"], max(history["val_accuracy"])
    print(json.dumps({"accuracy": accuracy, "dev": best, "format": args.format}))


if __name__ == "__main__":
    main()
