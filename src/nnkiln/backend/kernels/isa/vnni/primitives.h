#if !defined(__GNUC__) || !defined(__x86_64__)
#error "This needs GCC or Clang and an x86-64 core with AVX-512 VNNI. Otherwise use --iso-c."
#endif

#define @NAME@_VEC_BYTES 64
#define @NAME@_VEC_TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")))

#include <immintrin.h>

/* Primitives. */
/* The first `bytes` bytes, a power of two. The rest are undefined. */
@NAME@_VEC_INLINE vec vec_load_low(const void *source, size_t bytes)
{
    if (bytes == 32) {
        return (vec)_mm512_castsi256_si512(_mm256_loadu_si256((const __m256i *)source));
    }
    if (bytes == 16) {
        return (vec)_mm512_castsi128_si512(_mm_loadu_si128((const __m128i *)source));
    }
    return vec_load_part(source, bytes);
}

/* The low quarter's signed bytes, as lanes. */
@NAME@_VEC_INLINE vec vec_extend(vec bytes)
{
    return (vec)_mm512_cvtepi8_epi32(_mm512_castsi512_si128((__m512i)bytes));
}

@NAME@_VEC_INLINE vec vec_load_weights(const int8_t *weights)
{
    return vec_load(weights);
}

/* Each lane gains four products of an unsigned byte and a signed one. Nothing saturates. */
@NAME@_VEC_INLINE vec vec_dot(vec sums, vec inputs, vec weights)
{
    return (vec)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)inputs, (__m512i)weights);
}

/* Take the lanes as a 4 x 4 matrix. Packing and unpacking stay within each of its rows. */
@NAME@_VEC_INLINE __m512i vec_transpose(__m512i lanes)
{
    const vec order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    return _mm512_permutexvar_epi32((__m512i)order, lanes);
}

/* Lane i of the four results holds byte i of a, b, c and d. */
@NAME@_VEC_INLINE void vec_interleave(vec lanes[4], vec a, vec b, vec c, vec d)
{
    const __m512i e = vec_transpose((__m512i)a), f = vec_transpose((__m512i)b);
    const __m512i g = vec_transpose((__m512i)c), h = vec_transpose((__m512i)d);
    const __m512i low = _mm512_unpacklo_epi8(e, f), high = _mm512_unpackhi_epi8(e, f);
    lanes[0] = (vec)_mm512_unpacklo_epi16(low, _mm512_unpacklo_epi8(g, h));
    lanes[1] = (vec)_mm512_unpackhi_epi16(low, _mm512_unpacklo_epi8(g, h));
    lanes[2] = (vec)_mm512_unpacklo_epi16(high, _mm512_unpackhi_epi8(g, h));
    lanes[3] = (vec)_mm512_unpackhi_epi16(high, _mm512_unpackhi_epi8(g, h));
}

/* The lanes of a, b, c and d plus the zero point, saturated to int8. */
@NAME@_VEC_INLINE vec vec_narrow(vec a, vec b, vec c, vec d, int16_t zero_point)
{
    const __m512i zero = _mm512_set1_epi16(zero_point);
    const __m512i low = _mm512_adds_epi16(_mm512_packs_epi32((__m512i)a, (__m512i)b), zero);
    const __m512i high = _mm512_adds_epi16(_mm512_packs_epi32((__m512i)c, (__m512i)d), zero);
    return (vec)vec_transpose(_mm512_packs_epi16(low, high));
}

/* The 64-bit products of the even lanes, or of the odd ones. */
@NAME@_VEC_INLINE vec_u64 vec_multiply_long(vec a, vec b, int odd)
{
    const vec_u64 left = (vec_u64)a >> 32 * odd, right = (vec_u64)b >> 32 * odd;
    return (vec_u64)_mm512_mul_epi32((__m512i)left, (__m512i)right);
}

@NAME@_VEC_INLINE vec vec_high_words(vec_u64 even, vec_u64 odd)
{
    const vec order = {1, 17, 3, 19, 5, 21, 7, 23, 9, 25, 11, 27, 13, 29, 15, 31};
    return (vec)_mm512_permutex2var_epi32((__m512i)even, (__m512i)order, (__m512i)odd);
}

/* a * b >> 32 */
@NAME@_VEC_INLINE vec vec_multiply_high(vec a, vec b)
{
    return vec_high_words(vec_multiply_long(a, b, 0), vec_multiply_long(a, b, 1));
}

/* (a * b + 2^30) >> 31 */
@NAME@_VEC_INLINE vec vec_multiply_q31(vec a, vec b)
{
    const vec_u64 even = vec_multiply_long(a, b, 0) + 0x40000000;
    const vec_u64 odd = vec_multiply_long(a, b, 1) + 0x40000000;
    return vec_high_words(even + even, odd + odd);
}

@NAME@_VEC_INLINE vec vec_max_i32(vec a, vec b)
{
    return (vec)_mm512_max_epi32((__m512i)a, (__m512i)b);
}

@NAME@_VEC_INLINE vec vec_min_i32(vec a, vec b)
{
    return (vec)_mm512_min_epi32((__m512i)a, (__m512i)b);
}

@NAME@_VEC_INLINE vec vec_max_i8(vec a, vec b)
{
    return (vec)_mm512_max_epi8((__m512i)a, (__m512i)b);
}

@NAME@_VEC_INLINE vec vec_min_i8(vec a, vec b)
{
    return (vec)_mm512_min_epi8((__m512i)a, (__m512i)b);
}

/* 256 entries, 16 at a time. An index that is raised to 128 or more picks 0. */
@NAME@_VEC_INLINE vec vec_look_up(const uint8_t *table, vec bytes)
{
    __m512i indices = (__m512i)bytes;
    vec found = {0};
    _Pragma("GCC unroll 16") for (int32_t i = 0; i < 256; i += 16) {
        const __m128i entries = _mm_loadu_si128((const __m128i *)(const void *)(table + i));
        const __m512i raised = _mm512_adds_epu8(indices, _mm512_set1_epi8(0x70));
        found |= (vec)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(entries), raised);
        indices = _mm512_sub_epi8(indices, _mm512_set1_epi8(16));
    }
    return found;
}

@NAME@_VEC_INLINE vec_f32 vec_fma(vec_f32 sums, vec_f32 a, vec_f32 b)
{
    return (vec_f32)_mm512_fmadd_ps((__m512)a, (__m512)b, (__m512)sums);
}

/* a > b ? a : b */
@NAME@_VEC_INLINE vec_f32 vec_max_f32(vec_f32 a, vec_f32 b)
{
    return (vec_f32)_mm512_max_ps((__m512)a, (__m512)b);
}

/* a < b ? a : b */
@NAME@_VEC_INLINE vec_f32 vec_min_f32(vec_f32 a, vec_f32 b)
{
    return (vec_f32)_mm512_min_ps((__m512)a, (__m512)b);
}
