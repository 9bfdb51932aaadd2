/* Clang inlines these anyway, and compiles much sooner if it may simplify each one first. */
#if defined(__clang__) || !defined(__OPTIMIZE__)
#define @NAME@_VEC_INLINE static inline __attribute__((unused)) @NAME@_VEC_TARGET
#else
#define @NAME@_VEC_INLINE static inline __attribute__((always_inline, unused)) @NAME@_VEC_TARGET
#endif

/* A `vec` holds 32-bit lanes, or the bytes or halfwords that a function's name says. */
typedef int32_t vec __attribute__((vector_size(@NAME@_VEC_BYTES)));
typedef uint32_t vec_u32 __attribute__((vector_size(@NAME@_VEC_BYTES)));
typedef uint64_t vec_u64 __attribute__((vector_size(@NAME@_VEC_BYTES)));
typedef float vec_f32 __attribute__((vector_size(@NAME@_VEC_BYTES)));

/* The first whole vector of some scratch. So the arena need not be aligned to one. */
#define @NAME@_VEC_ALIGNED(bytes) ((bytes) + (0 - (uintptr_t)(bytes)) % @NAME@_VEC_BYTES)

@NAME@_VEC_INLINE vec vec_splat(int32_t value)
{
    const vec zero = {0};
    return zero + value;
}

@NAME@_VEC_INLINE vec_f32 vec_splat_f32(float value)
{
    const vec_f32 zero = {0};
    return value - zero;
}

@NAME@_VEC_INLINE vec vec_load(const void *source)
{
    vec value;
    __builtin_memcpy(&value, source, sizeof value);
    return value;
}

/* The same four bytes in every lane. */
@NAME@_VEC_INLINE vec vec_load_word(const void *source)
{
    int32_t word;
    __builtin_memcpy(&word, source, sizeof word);
    return vec_splat(word);
}

/* Any number of bytes, and zeros after them. Above eight, this goes through the stack. */
@NAME@_VEC_INLINE vec vec_load_part(const void *source, size_t bytes)
{
    vec value = {0};
    if (bytes <= 8) {
        uint64_t low = 0;
        __builtin_memcpy(&low, source, bytes <= 8 ? bytes : 8);
        const vec_u64 whole = {low};
        return (vec)whole;
    }
    __builtin_memcpy(&value, source, bytes);
    return value;
}

@NAME@_VEC_INLINE void vec_store(void *destination, vec value)
{
    __builtin_memcpy(destination, &value, sizeof value);
}

@NAME@_VEC_INLINE void vec_store_part(void *destination, vec value, size_t first, size_t bytes)
{
    __builtin_memcpy(destination, (const uint8_t *)&value + first, bytes);
}

/* Between int8 and uint8. */
@NAME@_VEC_INLINE vec vec_flip_signs(vec bytes)
{
    return bytes ^ ~0x7f7f7f7f;
}

@NAME@_VEC_INLINE vec vec_select(vec mask, vec chosen, vec otherwise)
{
    return (chosen & mask) | (otherwise & ~mask);
}

@NAME@_VEC_INLINE vec_f32 vec_select_f32(vec mask, vec_f32 chosen, vec_f32 otherwise)
{
    return (vec_f32)vec_select(mask, (vec)chosen, (vec)otherwise);
}

/* This may wrap. */
@NAME@_VEC_INLINE vec vec_shift_left(vec value, vec bits)
{
    return (vec)((vec_u32)value << (vec_u32)bits);
}

/* Halves round away from zero. A comparison gives -1 where it holds. */
@NAME@_VEC_INLINE vec vec_shift_rounding(vec value, vec bits)
{
    const vec mask = ~vec_shift_left(vec_splat(-1), bits);
    return (value >> bits) - ((value & mask) > (mask >> 1) - (value >> 31));
}
