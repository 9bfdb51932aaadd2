@NAME@_VEC_INLINE vec vec_clamp(vec value, vec low, vec high)
{
    return vec_min_i32(vec_max_i32(value, low), high);
}

/* The nearest integer in [low, high], with halves away from zero. NaN gives 0. */
@NAME@_VEC_INLINE vec vec_round_saturating(vec_f32 value, vec low, vec high)
{
    const vec_f32 bottom = __builtin_convertvector(low, vec_f32);
    const vec_f32 top = __builtin_convertvector(high, vec_f32);
    const vec_f32 inside = (vec_f32)((vec)value & (value > bottom) & (value < top));
    const vec whole = __builtin_convertvector(inside, vec);
    const vec_f32 rest = inside - __builtin_convertvector(whole, vec_f32);
    const vec rounded = whole - (rest >= 0.5f) + (rest <= -0.5f);
    return rounded | (high & (value >= top)) | (low & (value <= bottom) & (value < top));
}

/* As exp_f32 does it: x = n ln 2 + r, a series in r, and 2^n in two halves. */
@NAME@_VEC_INLINE vec_f32 vec_exp(vec_f32 x)
{
    x = vec_min_f32(vec_splat_f32(89.0f), vec_max_f32(vec_splat_f32(-104.0f), x));
    /* A NaN stays out of n, and passes through r. The sum is positive, so the cast floors it. */
    const vec_f32 turns = vec_max_f32(x * 1.44269504f + 256.5f, vec_splat_f32(0.0f));
    const vec n = __builtin_convertvector(turns, vec) - 256;
    const vec_f32 whole = __builtin_convertvector(n, vec_f32);
    const vec_f32 r = (x - whole * 0.693359375f) + whole * 2.12194440e-4f;
    vec_f32 series = 1.0f / 720 + r * (1.0f / 5040);
    series = 0.5f + r * (1.0f / 6 + r * (1.0f / 24 + r * (1.0f / 120 + r * series)));
    const vec first = vec_shift_left(127 + (n >> 1), vec_splat(23));
    const vec second = vec_shift_left(127 + n - (n >> 1), vec_splat(23));
    return (1.0f + (r + r * r * series)) * (vec_f32)first * (vec_f32)second;
}

@NAME@_VEC_INLINE vec_f32 vec_logistic(vec_f32 x)
{
    return 1.0f / (1.0f + vec_exp(-x));
}
