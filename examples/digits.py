"""Swap a dense layer for a Tensor-Train layer in a plain PyTorch model and in a Keras model.

python examples/digits.py [--hosts torch keras]

It needs scikit-learn, which ships the 8 × 8 digits (Alpaydin and Kaynak, UCI). By default it runs
whichever hosts are installed. The last line of output is JSON.
"""

import argparse
import importlib.util
import json

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import gtnly as gt

WIDTH, EPOCHS, BATCH = 256, 30, 32


def tt_layer():
    """With its bias, this has under a tenth of the parameters of the dense layer."""
    return gt.nn.Linear(gt.TT(WIDTH, WIDTH, keep=0.095))


def with_torch(use_tt, seed, x, x_test, y, y_test):
    import torch
    from torch import nn

    import gtnly.torch

    torch.manual_seed(seed)
    hidden = gtnly.torch.wrap(tt_layer()) if use_tt else nn.Linear(WIDTH, WIDTH)
    model = nn.Sequential(nn.Linear(64, WIDTH), nn.ReLU(), hidden, nn.ReLU(), nn.Linear(WIDTH, 10))
    optimizer, x, y = torch.optim.Adam(model.parameters()), torch.tensor(x), torch.tensor(y)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(x)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
            optimizer.step()
    predicted = model.eval()(torch.tensor(x_test)).argmax(1).numpy()
    return np.mean(predicted == y_test), sum(p.numel() for p in hidden.parameters())


def with_keras(use_tt, seed, x, x_test, y, y_test):
    import keras
    from keras import layers

    import gtnly.keras

    keras.utils.set_random_seed(seed)
    hidden = gtnly.keras.wrap(tt_layer()) if use_tt else layers.Dense(WIDTH)
    model = keras.Sequential(
        [keras.Input((64,)), layers.Dense(WIDTH, "relu"), hidden, layers.ReLU(), layers.Dense(10)]
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile("adam", loss, steps_per_execution=16)
    model.fit(x, y, batch_size=BATCH, epochs=EPOCHS, verbose=0)
    return np.mean(np.argmax(model(x_test), 1) == y_test), hidden.count_params()


HOSTS = {"torch": with_torch, "keras": with_keras}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    installed = [host for host in HOSTS if importlib.util.find_spec(host)]
    parser.add_argument("--hosts", nargs="+", choices=list(HOSTS), default=installed)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    if not args.hosts:
        parser.error("Install gtnly's [torch] or [tensorflow] extra.")
    x, y = load_digits(return_X_y=True)
    data = train_test_split(
        (x / 16).astype("float32"), y, test_size=0.3, stratify=y, random_state=0
    )
    results = {host: {} for host in args.hosts}
    for host, result in results.items():
        for name in ("dense", "tt"):
            runs = []
            for seed in range(args.seeds):
                gt.seed(seed)
                runs.append(HOSTS[host](name == "tt", seed, *data))
            accuracy, parameters = np.mean(runs, axis=0)
            print(f"{host}, {name} layer: {parameters:,.0f} parameters, accuracy {accuracy:.2%}")
            result |= {
                f"{name}_accuracy": round(accuracy, 4),
                f"{name}_parameters": int(parameters),
            }
    print(json.dumps(results))


if __name__ == "__main__":
    main()
