#if !defined(__GNUC__) || !defined(__AARCH64EL__) || !defined(__ARM_NEON)
#error "This needs GCC or Clang and a 64-bit Arm core with NEON. Otherwise use --iso-c."
#endif

#include <arm_neon.h>

#define @NAME@_VEC_BYTES 16
#define @NAME@_VEC_TARGET

/* Primitives. */
/* Inputs, in the order that pairwise.h describes. */
@NAME@_VEC_INLINE vec vec_load_halves(const void *source)
{
    const uint8x16_t order = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
    return (vec)vqtbl1q_u8((uint8x16_t)vec_load(source), order);
}

@NAME@_VEC_INLINE vec vec_load_word_halves(const void *source)
{
    const uint8x16_t order = {0, 1, 0, 1, 0, 1, 0, 1, 2, 3, 2, 3, 2, 3, 2, 3};
    float word; /* The type only chooses a vector register. */
    vec halves;
    __builtin_memcpy(&word, source, sizeof word);
    __asm__("tbl %0.16b, {%1.16b}, %2.16b" : "=w"(halves) : "w"(word), "w"(order));
    return halves;
}

/* Each lane gains four products of signed bytes. Two share 16 bits, so their weights must not both
 * be -128. Given intrinsics, compilers start all of a tile's products at once, and spill its sums. */
@NAME@_VEC_INLINE vec vec_dot(vec sums, vec inputs, vec weights)
{
    vec pairs;
    __asm__("smull %1.8h, %2.8b, %3.8b\n smlal2 %1.8h, %2.16b, %3.16b\n sadalp %0.4s, %1.8h"
            : "+w"(sums), "=&w"(pairs) : "w"(inputs), "w"(weights));
    return sums;
}
