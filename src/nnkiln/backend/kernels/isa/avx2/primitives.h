#if !defined(__GNUC__) || !defined(__x86_64__)
#error "This needs GCC or Clang and an x86-64 core with AVX2. Otherwise use --iso-c."
#endif

#define @NAME@_VEC_BYTES 32
#define @NAME@_VEC_TARGET __attribute__((target("avx2,fma")))

#include <immintrin.h>

/* Primitives. */
/* The first `bytes` bytes, a power of two. The rest are undefined. */
@NAME@_VEC_INLINE vec vec_load_low(const void *source, size_t bytes)
{
    if (bytes == 16) {
        return (vec)_mm256_castsi128_si256(_mm_loadu_si128((const __m128i *)source));
    }
    if (bytes == 8) {
        return (vec)_mm256_castsi128_si256(_mm_loadl_epi64((const __m128i *)source));
    }
    return vec_load_part(source, bytes);
}

/* The low half's unsigned bytes, as halfwords. */
@NAME@_VEC_INLINE vec vec_widen(vec bytes)
{
    return (vec)_mm256_cvtepu8_epi16(_mm256_castsi256_si128((__m256i)bytes));
}

/* The low quarter's signed bytes, as lanes. */
@NAME@_VEC_INLINE vec vec_extend(vec bytes)
{
    return (vec)_mm256_cvtepi8_epi32(_mm256_castsi256_si128((__m256i)bytes));
}

@NAME@_VEC_INLINE vec vec_load_weights(const int8_t *weights)
{
    return (vec)_mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)(const void *)weights));
}

/* Each lane gains two products of halfwords. */
@NAME@_VEC_INLINE vec vec_dot(vec sums, vec inputs, vec weights)
{
    sums = (vec)((vec_u32)sums + (vec_u32)_mm256_madd_epi16((__m256i)inputs, (__m256i)weights));
    return sums;
}

/* Lane i of the four results holds byte i of a, b, c and d. Unpacking stays within each half. */
@NAME@_VEC_INLINE void vec_interleave(vec lanes[4], vec a, vec b, vec c, vec d)
{
    const __m256i order = _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7);
    const __m256i e = _mm256_permutevar8x32_epi32((__m256i)a, order);
    const __m256i f = _mm256_permutevar8x32_epi32((__m256i)b, order);
    const __m256i g = _mm256_permutevar8x32_epi32((__m256i)c, order);
    const __m256i h = _mm256_permutevar8x32_epi32((__m256i)d, order);
    const __m256i low = _mm256_unpacklo_epi8(e, f), high = _mm256_unpackhi_epi8(e, f);
    lanes[0] = (vec)_mm256_unpacklo_epi16(low, _mm256_unpacklo_epi8(g, h));
    lanes[1] = (vec)_mm256_unpackhi_epi16(low, _mm256_unpacklo_epi8(g, h));
    lanes[2] = (vec)_mm256_unpacklo_epi16(high, _mm256_unpackhi_epi8(g, h));
    lanes[3] = (vec)_mm256_unpackhi_epi16(high, _mm256_unpackhi_epi8(g, h));
}

/* The lanes of a, b, c and d plus the zero point, saturated to int8. */
@NAME@_VEC_INLINE vec vec_narrow(vec a, vec b, vec c, vec d, int16_t zero_point)
{
    const __m256i zero = _mm256_set1_epi16(zero_point);
    const __m256i low = _mm256_adds_epi16(_mm256_packs_epi32((__m256i)a, (__m256i)b), zero);
    const __m256i high = _mm256_adds_epi16(_mm256_packs_epi32((__m256i)c, (__m256i)d), zero);
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    return (vec)_mm256_permutevar8x32_epi32(_mm256_packs_epi16(low, high), order);
}

/* The 64-bit products of the even lanes, or of the odd ones. */
@NAME@_VEC_INLINE vec_u64 vec_multiply_long(vec a, vec b, int odd)
{
    const vec_u64 left = (vec_u64)a >> 32 * odd, right = (vec_u64)b >> 32 * odd;
    return (vec_u64)_mm256_mul_epi32((__m256i)left, (__m256i)right);
}

/* a * b >> 32 */
@NAME@_VEC_INLINE vec vec_multiply_high(vec a, vec b)
{
    const vec_u64 even = vec_multiply_long(a, b, 0), odd = vec_multiply_long(a, b, 1);
    return (vec)_mm256_blend_epi32((__m256i)(even >> 32), (__m256i)odd, 0xaa);
}

/* (a * b + 2^30) >> 31 */
@NAME@_VEC_INLINE vec vec_multiply_q31(vec a, vec b)
{
    const vec_u64 even = vec_multiply_long(a, b, 0) + 0x40000000;
    const vec_u64 odd = vec_multiply_long(a, b, 1) + 0x40000000;
    return (vec)_mm256_blend_epi32((__m256i)(even >> 31), (__m256i)(odd << 1), 0xaa);
}

@NAME@_VEC_INLINE vec vec_max_i32(vec a, vec b)
{
    return (vec)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

@NAME@_VEC_INLINE vec vec_min_i32(vec a, vec b)
{
    return (vec)_mm256_min_epi32((__m256i)a, (__m256i)b);
}

@NAME@_VEC_INLINE vec vec_max_i8(vec a, vec b)
{
    return (vec)_mm256_max_epi8((__m256i)a, (__m256i)b);
}

@NAME@_VEC_INLINE vec vec_min_i8(vec a, vec b)
{
    return (vec)_mm256_min_epi8((__m256i)a, (__m256i)b);
}

/* 256 entries, 16 at a time. An index that is raised to 128 or more picks 0. */
@NAME@_VEC_INLINE vec vec_look_up(const uint8_t *table, vec bytes)
{
    __m256i indices = (__m256i)bytes;
    vec found = {0};
    _Pragma("GCC unroll 16") for (int32_t i = 0; i < 256; i += 16) {
        const __m128i entries = _mm_loadu_si128((const __m128i *)(const void *)(table + i));
        const __m256i raised = _mm256_adds_epu8(indices, _mm256_set1_epi8(0x70));
        found |= (vec)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(entries), raised);
        indices = _mm256_sub_epi8(indices, _mm256_set1_epi8(16));
    }
    return found;
}

@NAME@_VEC_INLINE vec_f32 vec_fma(vec_f32 sums, vec_f32 a, vec_f32 b)
{
    return (vec_f32)_mm256_fmadd_ps((__m256)a, (__m256)b, (__m256)sums);
}

/* a > b ? a : b */
@NAME@_VEC_INLINE vec_f32 vec_max_f32(vec_f32 a, vec_f32 b)
{
    return (vec_f32)_mm256_max_ps((__m256)a, (__m256)b);
}

/* a < b ? a : b */
@NAME@_VEC_INLINE vec_f32 vec_min_f32(vec_f32 a, vec_f32 b)
{
    return (vec_f32)_mm256_min_ps((__m256)a, (__m256)b);
}
