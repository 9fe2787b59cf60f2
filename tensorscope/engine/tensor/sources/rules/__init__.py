"""For each operation: which elements of its arguments make some elements of its result.

A rule is a pure function of the recorded call. Sources are structural, so a factor of zero hides nothing, and an
operation that chooses, such as `max`, names every candidate. An operation that is not in this table is not followed.
"""

from tensorscope.engine.tensor.sources.picks import Indices, NotFollowed
from tensorscope.engine.tensor.sources.rules import arithmetic, attention, indexing, windows
from tensorscope.engine.tensor.sources.rules.base import Read, Rule
from tensorscope.engine.tensor.sources.tape import FUSED_ATTENTION, Entry

_NAMES_BY_RULE: dict[Rule, str] = {
    arithmetic.constant: """cauchy exponential full_like geometric log_normal new_full new_ones new_zeros
        normal_ ones_like rand_like randint_like randn_like random uniform zero zeros_like""",
    arithmetic.unwritten: "empty empty_like empty_permuted empty_strided new_empty new_empty_strided",
    # Besides those that torch tags as pointwise, which are fewer in older releases and leave out most in-place forms.
    arithmetic.elementwise: """_conj_physical _pin_memory _to_copy bernoulli celu complex elu eq floor_divide ge gelu gt
        hardshrink hardsigmoid hardswish hardtanh heaviside le leaky_relu log_sigmoid_forward lt masked_fill mish
        native_dropout ne normal poisson polar _prelu_kernel rsub silu softplus softshrink threshold""",
    arithmetic.overwrite: "bernoulli_ copy fill",
    arithmetic.gated: "glu",
    arithmetic.triangle: "tril triu",
    arithmetic.reduction: """all amax amin aminmax any argmax argmin count_nonzero kthvalue linalg_vector_norm logsumexp
        max mean median min mode nanmedian nansum norm prod std std_mean sum var var_mean""",
    arithmetic.along_dim: "_fft_c2c _fft_c2r _fft_r2c _log_softmax _safe_softmax _softmax multinomial sort topk",
    arithmetic.scan: "cummax cummin cumprod cumsum logcumsumexp",
    arithmetic.product: "_addmm_activation _int_mm addbmm addmm addmv baddbmm bmm dot mm mv vdot",
    arithmetic.layer_norm: "_fused_rms_norm native_layer_norm",
    arithmetic.group_norm: "native_group_norm",
    arithmetic.batch_norm: """_native_batch_norm_legit _native_batch_norm_legit_no_training cudnn_batch_norm
        miopen_batch_norm native_batch_norm""",
    arithmetic.elementwise_loss: """binary_cross_entropy binary_cross_entropy_with_logits huber_loss mse_loss
        smooth_l1_loss soft_margin_loss""",
    indexing.class_loss: "nll_loss2d_forward nll_loss_forward",
    indexing.repetition: "repeat_interleave",
    indexing.concatenation: "cat stack",
    indexing.gather: "_unsafe_index embedding gather index index_select masked_select take",
    indexing.scatter: "index_add index_copy index_fill index_put index_reduce scatter scatter_add scatter_reduce",
    windows.convolution: "convolution",
    windows.max_pool: "max_pool2d_with_indices max_pool3d_with_indices",
    windows.linear_map: """_adaptive_avg_pool2d _adaptive_avg_pool3d _upsample_bicubic2d_aa _upsample_bilinear2d_aa
        _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d adaptive_max_pool2d
        adaptive_max_pool3d avg_pool2d avg_pool3d block_diag channel_shuffle col2im constant_pad_nd diag_embed
        diagonal_copy diagonal_scatter flip im2col narrow_copy permute_copy pixel_shuffle pixel_unshuffle
        reflection_pad1d reflection_pad2d reflection_pad3d repeat replication_pad1d replication_pad2d replication_pad3d
        roll rot90 select_scatter slice_scatter trace upsample_bicubic2d upsample_bilinear2d upsample_linear1d
        upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_trilinear3d""",
    attention.attention: f"""{FUSED_ATTENTION} _scaled_dot_product_cudnn_attention
        _scaled_dot_product_efficient_attention _scaled_dot_product_flash_attention
        _scaled_dot_product_flash_attention_for_cpu""",
    attention.multi_head: "_native_multi_head_attention",
    attention.encoder_layer: "_transformer_encoder_layer_fwd",
}
RULES = {name: rule for rule, names in _NAMES_BY_RULE.items() for name in names.split()}


def rule_for(entry: Entry) -> Rule:
    info = entry.info
    if info.op.namespace == "aten":
        # An in-place operation has the rule of its plain form, unless it is listed itself.
        if rule := RULES.get(entry.name + "_" * info.name.endswith("_")) or RULES.get(entry.name):
            return rule
        if info.is_pointwise:
            return arithmetic.elementwise
        if not any(entry.operands):
            return arithmetic.constant
    raise NotFollowed(f"There is no rule for the operation {info.name}.")


def reads(entry: Entry, output: int, at: Indices) -> list[Read]:
    """What the elements `at` of one of the entry's outputs were made from."""
    return list(rule_for(entry)(entry, output, at))
