"""What ops are declared with. It derives their public forms, launches and nodes."""
