"""What programs ask and set about the libraries beneath the ops."""

from contextlib import nullcontext

fp32_precision = "none"
__allow_nonbracketed_mutation = nullcontext  # the flags are never frozen here
