"""Saving a file in the temporary folder, and loading it again from the page cache."""

import io
import os
import tempfile

from row import Row

CONTENTS = {
    "one tensor of 128 MB": [(32 << 20,)],
    "48 layers of 2.4 MB, with biases": [(768, 768), (768,)] * 48,
    "1000 tensors of 4 kB": [(32, 32)] * 1000,
}


def holding(shapes):
    def setup(torch):
        folder = tempfile.TemporaryDirectory()
        state = {f"layer{at}.weight": torch.rand(shape) for at, shape in enumerate(shapes)}
        path = os.path.join(folder.name, "file.pt")
        torch.save(torch.ones(1), path)
        torch.load(path)  # the first call imports modules, which would count as its memory

        def through_memory():
            file = io.BytesIO()
            torch.save(state, file)
            file.seek(0)
            return torch.load(file)

        return {
            "folder": folder,
            "os": os,
            "path": path,
            "state": state,
            "through_memory": through_memory,
        }

    return setup


ROWS = [
    Row(
        "Files",
        "torch.save(state, path) or torch.load(path)",
        holding(shapes),
        f"save over, load {name}",
    )
    for name, shapes in CONTENTS.items()
]
ROWS += [  # replacing a file waits for the disk, and making one does not
    Row(
        "Files",
        "os.remove(path) or torch.save(state, path) or torch.load(path)",
        holding(shapes),
        f"save anew, load {name}",
    )
    for name, shapes in CONTENTS.items()
]
ROWS += [
    Row("Files", "through_memory()", holding([shape] * count), f"{name} through BytesIO")
    for name, shape, count in (("6 tensors", (64, 64), 6), ("120 of 240 kB", (200, 300), 120))
]
