/* The nearest root of each square, shifted right. That of a 32-bit square stays within 16 bits. */
static void nearest_roots(const uint64_t *squares, const int32_t *shift, uint32_t *output,
                          int32_t count)
{
    for (int32_t i = 0; i < count; ++i) {
        const uint64_t square = squares[i];
        const uint32_t most = square >> 32 ? UINT32_MAX : UINT16_MAX;
        uint32_t root = 0;
        for (uint32_t bit = most / 2 + 1; bit; bit >>= 1) {
            /* (r - 1/2)^2 < square, for the nearest root r and all below it. */
            const uint32_t trial = root | bit;
            root = (uint64_t)trial * (trial - 1) < square ? trial : root;
        }
        output[i] = root >> (*shift & 31);
    }
}
