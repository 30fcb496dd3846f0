"""The older spelling of `ao.nn.quantized`."""
