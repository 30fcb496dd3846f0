"""Every tensor op, a folder a family. `publish.py` says which load at import."""
