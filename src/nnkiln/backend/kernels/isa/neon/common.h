/* The first `bytes` bytes, a power of two. The rest are undefined. */
@NAME@_VEC_INLINE vec vec_load_low(const void *source, size_t bytes)
{
    return vec_load_part(source, bytes);
}

/* The low quarter's signed bytes, as lanes. */
@NAME@_VEC_INLINE vec vec_extend(vec bytes)
{
    return (vec)vmovl_s16(vget_low_s16(vmovl_s8(vget_low_s8((int8x16_t)bytes))));
}

/* Lane i of the four results holds byte i of a, b, c and d. */
@NAME@_VEC_INLINE void vec_interleave(vec lanes[4], vec a, vec b, vec c, vec d)
{
    const int8x16x2_t ab = vzipq_s8((int8x16_t)a, (int8x16_t)b);
    const int8x16x2_t cd = vzipq_s8((int8x16_t)c, (int8x16_t)d);
    const int16x8x2_t low = vzipq_s16((int16x8_t)ab.val[0], (int16x8_t)cd.val[0]);
    const int16x8x2_t high = vzipq_s16((int16x8_t)ab.val[1], (int16x8_t)cd.val[1]);
    lanes[0] = (vec)low.val[0];
    lanes[1] = (vec)low.val[1];
    lanes[2] = (vec)high.val[0];
    lanes[3] = (vec)high.val[1];
}

/* The lanes of a, b, c and d plus the zero point, saturated to int8. */
@NAME@_VEC_INLINE vec vec_narrow(vec a, vec b, vec c, vec d, int16_t zero_point)
{
    const int16x8_t zero = vdupq_n_s16(zero_point);
    const int16x8_t low = vcombine_s16(vqmovn_s32((int32x4_t)a), vqmovn_s32((int32x4_t)b));
    const int16x8_t high = vcombine_s16(vqmovn_s32((int32x4_t)c), vqmovn_s32((int32x4_t)d));
    return (vec)vcombine_s8(vqmovn_s16(vqaddq_s16(low, zero)), vqmovn_s16(vqaddq_s16(high, zero)));
}

/* a * b >> 31, where b is not negative */
@NAME@_VEC_INLINE vec vec_multiply_high(vec a, vec b)
{
    return (vec)vqdmulhq_s32((int32x4_t)a, (int32x4_t)b);
}

/* (a * b + 2^30) >> 31, where b is not negative */
@NAME@_VEC_INLINE vec vec_multiply_q31(vec a, vec b)
{
    return (vec)vqrdmulhq_s32((int32x4_t)a, (int32x4_t)b);
}

@NAME@_VEC_INLINE vec vec_max_i32(vec a, vec b)
{
    return (vec)vmaxq_s32((int32x4_t)a, (int32x4_t)b);
}

@NAME@_VEC_INLINE vec vec_min_i32(vec a, vec b)
{
    return (vec)vminq_s32((int32x4_t)a, (int32x4_t)b);
}

@NAME@_VEC_INLINE vec vec_max_i8(vec a, vec b)
{
    return (vec)vmaxq_s8((int8x16_t)a, (int8x16_t)b);
}

@NAME@_VEC_INLINE vec vec_min_i8(vec a, vec b)
{
    return (vec)vminq_s8((int8x16_t)a, (int8x16_t)b);
}

@NAME@_VEC_INLINE vec_f32 vec_fma(vec_f32 sums, vec_f32 a, vec_f32 b)
{
    return (vec_f32)vfmaq_f32((float32x4_t)sums, (float32x4_t)a, (float32x4_t)b);
}

/* FMAX and FMIN would pass on a NaN in `a`. */
@NAME@_VEC_INLINE vec_f32 vec_max_f32(vec_f32 a, vec_f32 b)
{
    return vec_select_f32(a > b, a, b);
}

@NAME@_VEC_INLINE vec_f32 vec_min_f32(vec_f32 a, vec_f32 b)
{
    return vec_select_f32(a < b, a, b);
}
