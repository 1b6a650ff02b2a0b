"""Decompose tensors into TensorLy's containers, and matrices into operators."""

from gtnly.decompose.curves import Curve, Point, curve
from gtnly.decompose.files import load, save
from gtnly.decompose.matrices import matrix
from gtnly.decompose.measure import error, parameters
from gtnly.decompose.tensors import cp, ring, tt, tt_matrix, tucker

__all__ = ["Curve", "Point", "cp", "curve", "error", "load", "matrix", "parameters", "ring"]
__all__ += ["save", "tt", "tt_matrix", "tucker"]
