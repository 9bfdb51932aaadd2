static inline int32_t leading_zeros(int32_t value)
{
    uint32_t bits = (uint32_t)value;
    int32_t zeros = 32;

    for (int32_t step = 16; step > 0; step /= 2) {
        if (bits >> step) {
            bits >>= step;
            zeros -= step;
        }
    }
    return zeros - (int32_t)bits;
}
