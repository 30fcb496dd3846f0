"""What programs ask and set about the libraries beneath the ops."""

from contextlib import nullcontext

from rushlight.exports import extend

__allow_nonbracketed_mutation = nullcontext  # the flags are never frozen here

extend(__name__)
