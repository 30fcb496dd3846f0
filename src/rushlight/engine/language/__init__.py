"""The kernel language: Python functions traced to LLVM IR, compiled and cached on disk."""
