"""Multi-way analysis: what a decomposition itself tells of the data."""

from gtnly.analysis.anomalies import Anomalies, anomalies
from gtnly.analysis.counts import poisson_cp, poisson_tucker
from gtnly.analysis.links import LinkForecast, auc, predict_links

__all__ = ["Anomalies", "LinkForecast", "anomalies", "auc", "poisson_cp", "poisson_tucker"]
__all__ += ["predict_links"]
