#if !defined(__GNUC__) || !defined(__AARCH64EL__) || !defined(__ARM_FEATURE_DOTPROD)
#error "This needs GCC or Clang and -march=armv8.2-a+dotprod or later. Otherwise use --iso-c."
#endif

#include <arm_neon.h>

#define @NAME@_VEC_BYTES 16
#define @NAME@_VEC_TARGET

/* Primitives. */
@NAME@_VEC_INLINE vec vec_load_weights(const int8_t *weights)
{
    return vec_load(weights);
}

/* Each lane gains four products of signed bytes. */
@NAME@_VEC_INLINE vec vec_dot(vec sums, vec inputs, vec weights)
{
    return (vec)vdotq_s32((int32x4_t)sums, (int8x16_t)weights, (int8x16_t)inputs);
}
