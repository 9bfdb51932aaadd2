#if !defined(__HVX__) || __HVX_LENGTH__ != 128 || __HVX_ARCH__ < 65
#error "Build this with -mv65 -mhvx -mhvx-length=128b, or compile the model for another target."
#endif
#include <hexagon_types.h>
#include <hvx_hexagon_protos.h>

#define @NAME@_HVX_INLINE static inline __attribute__((always_inline, unused))
#define @NAME@_HVX_KERNEL static __attribute__((noinline, unused))
#define @NAME@_HVX_ROLLED _Pragma("clang loop unroll(disable)")

typedef long hvx __attribute__((vector_size(128), aligned(128), may_alias));
typedef long hvx_unaligned __attribute__((vector_size(128), aligned(1), may_alias));

@NAME@_HVX_INLINE hvx hvx_load(const uint8_t *from) { return *(const hvx_unaligned *)from; }
@NAME@_HVX_INLINE void hvx_store(uint8_t *to, hvx bytes) { *(hvx_unaligned *)to = bytes; }
@NAME@_HVX_INLINE hvx *hvx_line(const uint8_t *inside) { return (hvx *)((uintptr_t)inside & -128u); }

/* These take 1 to 128 bytes, and touch only the aligned lines that hold them. */
@NAME@_HVX_INLINE hvx hvx_load_part(const uint8_t *from, int32_t bytes)
{
    return Q6_V_valign_VVR(*hvx_line(from + bytes - 1), *hvx_line(from), (int32_t)(uintptr_t)from);
}

@NAME@_HVX_INLINE void hvx_store_part(uint8_t *to, hvx value, int32_t bytes)
{
    const int32_t offset = (int32_t)(uintptr_t)to;
    const hvx wanted = Q6_V_vand_QR(Q6_Q_vsetq2_R(bytes), -1);
    const HVX_VectorPred mask = Q6_Q_vand_VR(Q6_V_vlalign_VVR(wanted, wanted, offset), -1);
    const HVX_VectorPred wrapped = Q6_Q_vsetq_R(offset);
    value = Q6_V_vlalign_VVR(value, value, offset);
    Q6_vmem_QRIV(Q6_Q_and_QQn(mask, wrapped), hvx_line(to), value);
    Q6_vmem_QRIV(Q6_Q_and_QQ(mask, wrapped), hvx_line(to + bytes - 1), value);
}

@NAME@_HVX_INLINE void hvx_copy_inline(uint8_t *to, const uint8_t *from, int32_t bytes)
{
    if (bytes < 128) {
        hvx_store_part(to, hvx_load_part(from, bytes), bytes);
        return;
    }
    @NAME@_HVX_ROLLED for (int32_t i = 0; i < bytes - 128; i += 128) {
        hvx_store(to + i, hvx_load(from + i));
    }
    hvx_store(to + bytes - 128, hvx_load(from + bytes - 128));
}

@NAME@_HVX_KERNEL void hvx_copy(void *to, const void *from, int32_t bytes)
{
    hvx_copy_inline((uint8_t *)to, (const uint8_t *)from, bytes);
}

/* The first `loose` runs have at most 128 bytes, and are moved as whole vectors. */
@NAME@_HVX_KERNEL void hvx_copy_runs(void *destination, int32_t to_pitch, const void *source,
                              int32_t from_pitch, int32_t bytes, int32_t runs, int32_t loose)
{
    uint8_t *restrict to = (uint8_t *)destination;
    const uint8_t *restrict from = (const uint8_t *)source;
    @NAME@_HVX_ROLLED for (int32_t i = 0; i < loose; ++i, to += to_pitch, from += from_pitch) {
        hvx_store(to, hvx_load(from));
    }
    @NAME@_HVX_ROLLED for (int32_t i = loose; i < runs; ++i, to += to_pitch, from += from_pitch) {
        hvx_copy_inline(to, from, bytes);
    }
}

/* It may write up to 127 bytes more. */
@NAME@_HVX_KERNEL void hvx_fill(uint8_t *to, int32_t value, int32_t bytes)
{
    @NAME@_HVX_ROLLED for (int32_t i = 0; i < bytes; i += 128) {
        hvx_store(to + i, Q6_Vb_vsplat_R(value));
    }
}

/* Adds to `found` what indices from `128 * half` on select from a table of 128 bytes. */
@NAME@_HVX_INLINE hvx hvx_select(hvx found, hvx indices, hvx table, int32_t half)
{
    table = Q6_Vb_vshuff_Vb(table);
    found = Q6_Vb_vlut32or_VbVbVbR(found, indices, table, 4 * half);
    found = Q6_Vb_vlut32or_VbVbVbR(found, indices, table, 4 * half + 1);
    found = Q6_Vb_vlut32or_VbVbVbR(found, indices, table, 4 * half + 2);
    return Q6_Vb_vlut32or_VbVbVbR(found, indices, table, 4 * half + 3);
}

/* The high word of twice the product, rounded down, or with halves up. */
@NAME@_HVX_INLINE hvx hvx_multiply_down(hvx a, hvx b)
{
    return Q6_Vw_vmpyoacc_VwVwVh_s1_sat_shift(Q6_Vw_vmpye_VwVuh(a, b), a, b);
}

@NAME@_HVX_INLINE hvx hvx_multiply(hvx a, hvx b)
{
    return Q6_Vw_vmpyoacc_VwVwVh_s1_rnd_sat_shift(Q6_Vw_vmpye_VwVuh(a, b), a, b);
}

/* Takes 1 from what is negative, so that a later rounding takes halves away from zero. */
@NAME@_HVX_INLINE hvx hvx_lean(hvx words) { return Q6_Vw_vasracc_VwVwR(words, words, 31); }

/* Halves two vectors of words, rounding halves up, and interleaves them as halfwords. */
@NAME@_HVX_INLINE hvx hvx_halve(hvx even, hvx odd, hvx zero_point)
{
    return Q6_Vh_vadd_VhVh_sat(Q6_Vh_vasr_VwVwR_rnd_sat(odd, even, 1), zero_point);
}
