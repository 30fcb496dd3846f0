"""The routines. Each gives None where cuDNN is absent, is switched off or has no engine."""

from rushlight.engine.cuda.cudnn import attention, conv

convolve = conv.forward
input_gradient = conv.input_gradient
weight_gradient = conv.weight_gradient

suits_attention = attention.suits
trusts_attention = attention.is_trusted
attend = attention.forward
attention_backward = attention.backward
attention_coins = attention.coins
