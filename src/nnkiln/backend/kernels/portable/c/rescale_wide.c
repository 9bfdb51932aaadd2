/* value * multiplier * 2^(shift - 15), with halves rounded up. */
static inline int32_t rescale_wide(int64_t value, int32_t multiplier, int32_t shift)
{
    return (int32_t)((((value * multiplier) >> (14 - shift)) + 1) >> 1);
}
