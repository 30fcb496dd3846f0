"""An older home of this name."""

from rushlight.cuda.amp import GradScaler

__all__ = ["GradScaler"]
