"""Use gtnly's layers inside Keras 3 models, on Keras's TensorFlow or PyTorch backend."""

from gtnly.keras.layers import Compressed
from gtnly.keras.wrapper import Wrapped, unwrap, wrap

__all__ = ["Compressed", "Wrapped", "unwrap", "wrap"]
