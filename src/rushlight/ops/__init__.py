"""The namespaces of operators that `library` defines."""
