"""The plan seam: programs, and the native code that launches them."""
