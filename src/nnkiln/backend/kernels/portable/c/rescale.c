/* value * multiplier * 2^(shift - 31), rounding twice as TensorFlow Lite Micro does. */
static inline int32_t rescale(int32_t value, int32_t multiplier, int32_t shift)
{
    if (shift > 0) {
        value = (int32_t)((uint32_t)value << shift);
    }
    value = (int32_t)(((int64_t)value * multiplier + INT32_C(0x40000000)) >> 31);
    if (shift < 0) {
        /* Halves round away from zero. Shifting in two parts keeps the sum from overflowing. */
        value = (((value - (value < 0)) >> (-shift - 1)) + 1) >> 1;
    }
    return value;
}
