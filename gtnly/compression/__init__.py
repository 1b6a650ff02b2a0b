"""Compress a pretrained model. The method is written once; a `Host` fits it to a framework."""

from gtnly.compression.pipeline import compress
from gtnly.compression.report import LayerReport, Report
from gtnly.compression.settings import Settings

__all__ = ["LayerReport", "Report", "Settings", "compress"]
