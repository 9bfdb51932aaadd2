/* How many of `taps` positions from `start` lie in [0, length). */
static inline int32_t taps_inside(int32_t start, int32_t taps, int32_t length)
{
    return (start + taps < length ? start + taps : length) - (start > 0 ? start : 0);
}
