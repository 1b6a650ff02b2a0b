"""One of each operator and layer, for the suites that all of them must pass."""

from functools import partial

import numpy as np
import scipy.sparse

import gtnly as gt
from helpers import air_model, normal

HOLES = normal(5, 7) * (normal(5, 7, seed=1) > 0.3)
FORMATS = [gt.TT, gt.CP, gt.Tucker, gt.Ring, gt.LowRank, gt.Kronecker, gt.Blast]
tt = partial(gt.TT, rank=2)

OPERATORS = {
    "dense": lambda: gt.Dense(7, 5),
    "constant": lambda: gt.Dense.from_matrix(HOLES, trainable=False),
    "identity": lambda: gt.Identity(4),
    "sparse": lambda: gt.Sparse(scipy.sparse.coo_array(HOLES)),
    "sparse, trainable": lambda: gt.Sparse(HOLES, trainable=True),
    "sparse, empty": lambda: gt.Sparse(scipy.sparse.csr_array((3, 4))),
    "decay": lambda: gt.TimeDecay(6, 0.8),
    "decay, trainable": lambda: gt.TimeDecay(6, 0.8, diagonal=False, trainable=True),
    "decay, long": lambda: gt.TimeDecay(150, 0.95, diagonal=False, trainable=True),
    "circulant": lambda: gt.Circulant(6, 3),
    "circulant, long": lambda: gt.Circulant(130, 4),
    "learned": lambda: gt.LearnedGraph(5, rank=2),
    "tt": lambda: gt.TT((2, 3, 2), (3, 1, 2), rank=3),
    "tt, one core": lambda: gt.TT((5,), (3,), rank=2),
    "cp": lambda: gt.CP((2, 3, 2), (5,), rank=3),
    "tucker": lambda: gt.Tucker((4, 3), (2, 1, 3), rank=2),
    "ring": lambda: gt.Ring((6,), (2, 3), rank=(2, 3, 1)),
    "kronecker": lambda: gt.Kronecker((2, 3, 2), (3, 2, 2), rank=3),
    "blast": lambda: gt.Blast(11, 7, rank=2, blocks=3),
    **{f"{kind.__name__}, by size": partial(kind, 13, 7, rank=2) for kind in FORMATS},
    "sum of matrices": lambda: gt.Dense(7, 5) - 2 * gt.Dense(5, 7).T,
    "sum of kernels": lambda: gt.Identity(7) + gt.Sparse(HOLES.T @ HOLES) + tt(7, 7),
    "product": lambda: tt(5, 4) @ gt.Sparse(HOLES, trainable=True),
    "scaled": lambda: gt.Scaled(gt.CP(6, 4, rank=2), 0.5, trainable=True),
    "transposed": lambda: tt(13, 7).T,
    "polynomial": lambda: gt.Polynomial(gt.Sparse(HOLES.T @ HOLES / 9), 3, basis="chebyshev"),
}


def ring(nodes):
    return gt.Sparse(gt.graphs.gcn(gt.graphs.grid(nodes, periodic=True)), trainable=True)


def tied():
    embedding = gt.nn.Embedding(50, 6, operator=tt, padding_index=0)
    return gt.nn.Sequential(embedding, embedding.head())


#: name: (a function that builds the layer, the shape of one sample)
LAYERS = {
    "air": (lambda: air_model(gt.nn.LayerNorm(8), gt.nn.Dropout(0.1)), (6, 12, 27)),
    **{
        kind.__name__: (lambda kind=kind: gt.nn.Linear(kind(13, 7, rank=2)), (13,))
        for kind in FORMATS
    },
    "shifts": (
        lambda: gt.nn.GTN(
            [gt.TimeDecay(130, trainable=True), gt.Polynomial(ring(4), 2)], [tt(4, 4).T]
        ),
        (130, 4, 4),
    ),
    "multigraph": (
        lambda: gt.nn.MultiGraph(
            [gt.Identity(5), gt.LearnedGraph(5), gt.Circulant(5, 2)], [tt(4, 6) for _ in range(3)]
        ),
        (5, 4),
    ),
    "attention": (lambda: gt.nn.attention(5, 4, 6, heads=2, causal=True), (5, 4)),
    "multihead": (lambda: gt.nn.MultiHeadAttention(6, 2, operator=tt), (5, 6)),
    "recurrent gtn": (lambda: gt.nn.RecurrentGTN(5, 4, 3, trainable=True), (5, 4)),
    "rnn": (lambda: gt.nn.RNN(4, 3, bias=False), (3, 4)),
    "gru": (lambda: gt.nn.GRU(4, 3, operator=tt, last=True), (3, 4)),
    "lstm": (lambda: gt.nn.LSTM(4, 3, operator=tt), (3, 4)),
    "conv1d": (
        lambda: gt.nn.Conv1d(48, 48, 3, "tt", rank=2, padding="causal", dilation=2),
        (6, 48),
    ),
    "conv2d": (
        lambda: gt.nn.Conv2d(24, 24, 3, "cp", rank=2, stride=2, padding=1, padding_mode="reflect"),
        (5, 4, 24),
    ),
    "conv3d": (
        lambda: gt.nn.Conv3d(4, 6, 2, "tucker", rank=2, groups=2, channels_first=True),
        (4, 3, 3, 3),
    ),
    "tucker tensor": (lambda: gt.nn.TuckerTensorLayer((4, 5), 3, rank=2), (4, 5)),
    "multitask": (
        lambda: gt.nn.Sequential(
            gt.nn.MultitaskConv(2, 3, (2,), 4, "tt", rank=2),
            gt.nn.Flatten(-2),
            gt.nn.MultitaskLinear(6, 2, 4, rank=2),
        ),
        (1, 3, 2),
    ),
    "tied embedding": (tied, (4,)),
}


def sample(name, batch):
    shape = (batch, *LAYERS[name][1])
    if "embedding" in name:
        return np.random.default_rng(batch).integers(50, size=shape)
    return normal(*shape).astype("float32")
