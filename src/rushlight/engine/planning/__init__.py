"""The parts of planning that every device shares."""
