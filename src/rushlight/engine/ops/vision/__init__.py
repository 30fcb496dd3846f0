"""The operators that torchvision has in C++. `ops/_supplied/` gives them their names."""
