#if !defined(__GNUC__) || !defined(__ARMEL__) || !defined(__ARM_NEON) || !defined(__ARM_FEATURE_FMA)
#error "This needs GCC or Clang, -mfpu=neon-vfpv4 and -mfloat-abi=hard or softfp. Otherwise use --iso-c."
#endif

#include <arm_neon.h>

#define @NAME@_VEC_BYTES 16
#define @NAME@_VEC_TARGET

/* Primitives. */
/* 256 entries, 32 at a time. An index beyond those leaves its byte alone. */
@NAME@_VEC_INLINE vec vec_look_up(const uint8_t *table, vec bytes)
{
    uint8x16_t indices = (uint8x16_t)bytes;
    uint8x8_t low = vget_low_u8(indices), high = vget_high_u8(indices);
    for (int32_t i = 0; i < 256; i += 32) {
        const uint8x16_t a = vld1q_u8(table + i), b = vld1q_u8(table + i + 16);
        const uint8x8x4_t some = {{vget_low_u8(a), vget_high_u8(a), vget_low_u8(b), vget_high_u8(b)}};
        low = vtbx4_u8(low, some, vget_low_u8(indices));
        high = vtbx4_u8(high, some, vget_high_u8(indices));
        indices -= 32;
    }
    return (vec)vcombine_u8(low, high);
}

/* Inputs, in the order that pairwise.h describes. VLD2 takes any address. */
@NAME@_VEC_INLINE vec vec_load_halves(const void *source)
{
    const int16x4x2_t halves = vld2_s16((const int16_t *)source);
    return (vec)vcombine_s16(halves.val[0], halves.val[1]);
}

@NAME@_VEC_INLINE vec vec_load_word_halves(const void *source)
{
    const int16x4x2_t halves = vld2_dup_s16((const int16_t *)source);
    return (vec)vcombine_s16(halves.val[0], halves.val[1]);
}

/* Each lane gains four products of signed bytes. Two share 16 bits, so their weights must not both
 * be -128. Given intrinsics, compilers start all of a tile's products at once, and spill its sums. */
@NAME@_VEC_INLINE vec vec_dot(vec sums, vec inputs, vec weights)
{
    vec pairs;
    __asm__("vmull.s8 %q1, %e2, %e3\n vmlal.s8 %q1, %f2, %f3\n vpadal.s16 %q0, %q1"
            : "+w"(sums), "=&w"(pairs) : "w"(inputs), "w"(weights));
    return sums;
}
