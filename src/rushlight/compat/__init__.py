"""What lets programs written for PyTorch run unchanged."""
