"""Use gtnly's layers inside PyTorch models."""

from gtnly.torch.layers import Compressed
from gtnly.torch.wrapper import Wrapped, unwrap, wrap

__all__ = ["Compressed", "Wrapped", "unwrap", "wrap"]
