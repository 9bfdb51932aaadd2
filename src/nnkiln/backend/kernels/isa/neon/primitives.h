#if !defined(__GNUC__) || !defined(__AARCH64EL__) || !defined(__ARM_FEATURE_DOTPROD)
#error "This needs GCC or Clang and -march=armv8.2-a+dotprod or later. Otherwise use --iso-c."
#endif

#include <arm_neon.h>

#define VEC_BYTES 16
#define VEC_TARGET

/* Primitives. */
/* The first `bytes` bytes, a power of two. The rest are undefined. */
VEC_INLINE vec vec_load_low(const void *source, size_t bytes)
{
    return vec_load_part(source, bytes);
}

/* The low quarter's signed bytes, as lanes. */
VEC_INLINE vec vec_extend(vec bytes)
{
    return (vec)vmovl_s16(vget_low_s16(vmovl_s8(vget_low_s8((int8x16_t)bytes))));
}

VEC_INLINE vec vec_load_weights(const int8_t *weights)
{
    return vec_load(weights);
}

/* Each lane gains four products of signed bytes. */
VEC_INLINE vec vec_dot(vec sums, vec inputs, vec weights)
{
    return (vec)vdotq_s32((int32x4_t)sums, (int8x16_t)weights, (int8x16_t)inputs);
}

/* Lane i of the four results holds byte i of a, b, c and d. */
VEC_INLINE void vec_interleave(vec lanes[4], vec a, vec b, vec c, vec d)
{
    const int8x16x2_t ab = vzipq_s8((int8x16_t)a, (int8x16_t)b);
    const int8x16x2_t cd = vzipq_s8((int8x16_t)c, (int8x16_t)d);
    lanes[0] = (vec)vzip1q_s16((int16x8_t)ab.val[0], (int16x8_t)cd.val[0]);
    lanes[1] = (vec)vzip2q_s16((int16x8_t)ab.val[0], (int16x8_t)cd.val[0]);
    lanes[2] = (vec)vzip1q_s16((int16x8_t)ab.val[1], (int16x8_t)cd.val[1]);
    lanes[3] = (vec)vzip2q_s16((int16x8_t)ab.val[1], (int16x8_t)cd.val[1]);
}

/* The lanes of a, b, c and d plus the zero point, saturated to int8. */
VEC_INLINE vec vec_narrow(vec a, vec b, vec c, vec d, int16_t zero_point)
{
    const int16x8_t zero = vdupq_n_s16(zero_point);
    const int16x8_t low = vqmovn_high_s32(vqmovn_s32((int32x4_t)a), (int32x4_t)b);
    const int16x8_t high = vqmovn_high_s32(vqmovn_s32((int32x4_t)c), (int32x4_t)d);
    return (vec)vqmovn_high_s16(vqmovn_s16(vqaddq_s16(low, zero)), vqaddq_s16(high, zero));
}

/* a * b >> 31, where b is not negative */
VEC_INLINE vec vec_multiply_high(vec a, vec b)
{
    return (vec)vqdmulhq_s32((int32x4_t)a, (int32x4_t)b);
}

/* (a * b + 2^30) >> 31, where b is not negative */
VEC_INLINE vec vec_multiply_q31(vec a, vec b)
{
    return (vec)vqrdmulhq_s32((int32x4_t)a, (int32x4_t)b);
}

VEC_INLINE vec vec_max_i32(vec a, vec b)
{
    return (vec)vmaxq_s32((int32x4_t)a, (int32x4_t)b);
}

VEC_INLINE vec vec_min_i32(vec a, vec b)
{
    return (vec)vminq_s32((int32x4_t)a, (int32x4_t)b);
}

VEC_INLINE vec vec_max_i8(vec a, vec b)
{
    return (vec)vmaxq_s8((int8x16_t)a, (int8x16_t)b);
}

VEC_INLINE vec vec_min_i8(vec a, vec b)
{
    return (vec)vminq_s8((int8x16_t)a, (int8x16_t)b);
}

/* 256 entries, 64 at a time. An index beyond those leaves its byte alone. */
VEC_INLINE vec vec_look_up(const uint8_t *table, vec bytes)
{
    const uint8x16_t indices = (uint8x16_t)bytes;
    uint8x16_t found = vqtbl4q_u8(vld1q_u8_x4(table), indices);
    found = vqtbx4q_u8(found, vld1q_u8_x4(table + 64), indices - 64);
    found = vqtbx4q_u8(found, vld1q_u8_x4(table + 128), indices - 128);
    return (vec)vqtbx4q_u8(found, vld1q_u8_x4(table + 192), indices - 192);
}

VEC_INLINE vec_f32 vec_fma(vec_f32 sums, vec_f32 a, vec_f32 b)
{
    return (vec_f32)vfmaq_f32((float32x4_t)sums, (float32x4_t)a, (float32x4_t)b);
}

/* FMAX and FMIN would pass on a NaN in `a`. */
VEC_INLINE vec_f32 vec_max_f32(vec_f32 a, vec_f32 b)
{
    return vec_select_f32(a > b, a, b);
}

VEC_INLINE vec_f32 vec_min_f32(vec_f32 a, vec_f32 b)
{
    return vec_select_f32(a < b, a, b);
}
