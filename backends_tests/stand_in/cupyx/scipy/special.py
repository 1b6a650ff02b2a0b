"""The stand-in's special functions."""

import cupy
import scipy.special

erf, expit = cupy.on_device(scipy.special.erf), cupy.on_device(scipy.special.expit)
