"""Linear maps that act along one mode of a tensor: weights and graph shifts alike."""

from gtnly.operators.base import Operator
from gtnly.operators.coerce import as_operator
from gtnly.operators.dense import Dense, Identity
from gtnly.operators.factorized import Factorized
from gtnly.operators.sparse import Sparse
from gtnly.operators.temporal import TimeDecay
from gtnly.operators.tt import TT

__all__ = [
    "TT",
    "Dense",
    "Factorized",
    "Identity",
    "Operator",
    "Sparse",
    "TimeDecay",
    "as_operator",
]
