"""Forecast readings from a network of nodes. pandas is imported only for tables."""

from gtnly.forecast.backtest import Backtest, backtest
from gtnly.forecast.forecaster import Forecaster
from gtnly.forecast.simulation import simulate

__all__ = ["Backtest", "Forecaster", "backtest", "simulate"]
