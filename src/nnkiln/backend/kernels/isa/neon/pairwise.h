/* With no dot product, an operand has the first two bytes of each lane in its low half, and the
 * other two in its high half. Weights are stored so. */
@NAME@_VEC_INLINE vec vec_load_weights(const int8_t *weights)
{
    return vec_load(weights);
}

/* As `vec_dot`, for any weights: no two products share 16 bits. */
@NAME@_VEC_INLINE vec vec_dot_apart(vec sums, vec inputs, vec weights)
{
    const int8x16_t x = (int8x16_t)inputs, w = (int8x16_t)weights;
    const int32x4_t low = vpadalq_s16((int32x4_t)sums, vmull_s8(vget_low_s8(x), vget_low_s8(w)));
    return (vec)vpadalq_s16(low, vmull_s8(vget_high_s8(x), vget_high_s8(w)));
}
