"""Views, copies, and the ops that cut and join tensors."""
