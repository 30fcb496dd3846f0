"""What programs permit matrix products on a GPU to do. This is `backends.cuda.matmul`."""

allow_tf32 = False
allow_fp16_accumulation = False
allow_fp16_reduced_precision_reduction = True
allow_bf16_reduced_precision_reduction = True
fp32_precision = "none"
