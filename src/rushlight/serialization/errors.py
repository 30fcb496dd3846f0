"""What saving and loading raise. Each is also the class that programs catch under PyTorch."""

from pickle import UnpicklingError


class DamagedFile(RuntimeError, UnpicklingError):
    """The file is not a checkpoint, or contradicts itself."""


class EmptyFile(DamagedFile, EOFError):
    """There are no bytes to read."""


class Refused(UnpicklingError):
    """Loading the file would take code that has not been allowed to run."""


class WriteError(OSError, RuntimeError):
    """The file could not be written, and whatever had its name is as it was."""
