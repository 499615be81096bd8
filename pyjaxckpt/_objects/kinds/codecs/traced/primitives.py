"""The primitives that a stored jaxpr may use. Each only computes arrays from arrays."""

from .... import libraries

_JAX = """abs acos acosh acospi add add_any and approx_top_k argmax argmin asin asinh asinpi atan
    atan2 atan2pi atanh atanpi bessel_i0e bessel_i1e bitcast_convert_type broadcast_in_dim cbrt
    ceil cholesky cholesky_update clamp clz complex concatenate cond conj conv_general_dilated
    convert_element_type copy cos cosh cospi cumlogsumexp cummax cummin cumprod cumsum
    custom_linear_solve device_put digamma div dot_general dynamic_slice dynamic_update_slice eig
    eigh empty empty2 eq eq_to erf erf_inv erfc exp exp2 exp2m1 expm1 fft floor fma fmuladd gather
    ge geqp3 geqrf gt hessenberg householder_product igamma igamma_grad_a igammac imag integer_pow
    iota iota_2x32_shape is_finite le le_to lgamma log log1p log2 log2p1 logistic lt lt_to lu
    lu_pivots_to_permutation max min mul mulhi name ne neg nextafter not one_minus_square
    optimization_barrier or ormqr pad platform_index polygamma polynomial population_count pow qr
    random_bits random_clone random_fold_in random_gamma random_gamma_grad random_poisson
    random_seed random_split random_unwrap random_wrap raw_bits real reduce_and reduce_max
    reduce_min reduce_or reduce_precision reduce_prod reduce_sum reduce_window reduce_window_max
    reduce_window_min reduce_window_sum reduce_xor regularized_incomplete_beta rem reshape rev
    rng_bit_generator round rsqrt scatter scatter-add scatter-max scatter-min scatter-mul
    scatter-sub schur select_and_gather_add select_and_scatter select_and_scatter_add select_n
    shift_left shift_right_arithmetic shift_right_logical sign sin sinh sinpi slice sort split sqrt
    square squeeze stack stage stop_gradient sub svd symmetric_product tan tanh tanpi threefry2x32
    tile top_k transpose triangular_solve tridiagonal tridiagonal_solve unstack while xor zeta"""
# These are bound with the parameters that were stored. Calls and scans are in `replaying`.
PLAIN = frozenset(_JAX.split()) | frozenset(libraries.PRIMITIVES)

# Parameters that primitives have gained since jax 0.10, with the values that change nothing.
LATER_PARAMETERS = {"out_sharding": None, "num_streams": 1, "is_stable": True}

# The numbers that these draw depend on a setting of JAX's, which each keeps as a further parameter.
DRAWING = frozenset({"random_bits", "random_fold_in", "random_gamma", "random_split"})
CONTEXT = "threefry_partitionable"
