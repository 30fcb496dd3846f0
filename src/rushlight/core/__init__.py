"""What a tensor is: dtypes, devices, specs, storages and the Tensor class. Nothing here computes."""
