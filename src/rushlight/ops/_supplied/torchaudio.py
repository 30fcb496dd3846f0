"""`ops.torchaudio`, and `ops._torchaudio`, which describes the build."""

from rushlight.ops._supplied import define, supply

define("_torchaudio", "cuda_version() -> int?", lambda: None)
define("_torchaudio", "is_align_available() -> bool", lambda: True)
supply(
    "torchaudio",
    "engine.ops.signal.filters",
    "_lfilter_core_loop(Tensor input_signal_windows, Tensor a_coeff_flipped, "
    "Tensor(a!) padded_output_waveform) -> Tensor(a!)",
    "_overdrive_core_loop(Tensor waveform, Tensor temp, Tensor(a!) last_in, Tensor(b!) last_out, "
    "Tensor(c!) output_waveform) -> (Tensor(a!), Tensor(b!), Tensor(c!))",
    on_cpu=True,
)
supply(
    "torchaudio",
    "engine.ops.losses.alignments",
    "forced_align(Tensor log_probs, Tensor targets, Tensor input_lengths, Tensor target_lengths, "
    "int blank) -> (Tensor, Tensor)",
    "rnnt_loss_forward(Tensor logits, Tensor targets, Tensor logit_lengths, Tensor target_lengths, "
    "int blank, float clamp, bool fused_log_softmax) -> (Tensor, Tensor)",
    on_cpu=True,
)
