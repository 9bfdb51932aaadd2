/* value * multiplier * 2^(shift - 31), with halves rounded away from zero. */
static inline int32_t rescale_once(int32_t value, int32_t multiplier, int32_t shift)
{
    const int64_t scaled = ((((int64_t)value * multiplier - (value < 0)) >> (30 - shift)) + 1) >> 1;
    return scaled < INT32_MIN ? INT32_MIN : scaled > INT32_MAX ? INT32_MAX : (int32_t)scaled;
}
