"""What programs ask and set about the libraries beneath the ops."""

from rushlight.exports import extend

extend(__name__)
