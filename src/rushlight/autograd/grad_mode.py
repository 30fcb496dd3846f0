"""The blocks that turn the recording of ops on and off."""

from rushlight.engine.graph.grad_mode import enable_grad as enable_grad
from rushlight.engine.graph.grad_mode import inference_mode as inference_mode
from rushlight.engine.graph.grad_mode import is_grad_enabled as is_grad_enabled
from rushlight.engine.graph.grad_mode import is_inference_mode_enabled as is_inference_mode_enabled
from rushlight.engine.graph.grad_mode import no_grad as no_grad
from rushlight.engine.graph.grad_mode import set_grad_enabled as set_grad_enabled
