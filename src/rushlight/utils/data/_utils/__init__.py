"""The parts of a loader."""
