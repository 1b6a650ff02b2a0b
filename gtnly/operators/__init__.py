"""Linear maps that act along one mode of a tensor: weights and graph shifts alike."""

from gtnly.operators.base import Context, Operator
from gtnly.operators.circulant import Circulant
from gtnly.operators.coerce import as_operator
from gtnly.operators.composite import Polynomial, Product, Scaled, Sum, Transposed
from gtnly.operators.dense import Dense, Identity
from gtnly.operators.dynamic import Attention, PerSample
from gtnly.operators.factorized import Factorized
from gtnly.operators.learned import LearnedGraph
from gtnly.operators.polyadic import CP, Blast, Kronecker, LowRank
from gtnly.operators.sparse import Sparse
from gtnly.operators.temporal import TimeDecay
from gtnly.operators.tt import TT, Ring
from gtnly.operators.tucker import Tucker

__all__ = [
    "CP",
    "TT",
    "Attention",
    "Blast",
    "Circulant",
    "Context",
    "Dense",
    "Factorized",
    "Identity",
    "Kronecker",
    "LearnedGraph",
    "LowRank",
    "Operator",
    "PerSample",
    "Polynomial",
    "Product",
    "Ring",
    "Scaled",
    "Sparse",
    "Sum",
    "TimeDecay",
    "Transposed",
    "Tucker",
    "as_operator",
]
