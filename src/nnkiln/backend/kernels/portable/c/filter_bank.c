/* A band is its first bin, its first weight and its width. */
static inline uint64_t weigh_band(const uint32_t *bins, const int16_t *band, const int16_t *weights)
{
    int64_t sum = 0;

    for (int32_t i = 0; i < band[2]; ++i) {
        sum += (int64_t)bins[band[0] + i] * weights[band[1] + i];
    }
    return (uint64_t)sum;
}

/* Triangular filters, each of which rises over one band and falls over the next. */
static void filter_bank(const uint32_t *bins, uint64_t *output, int32_t channels,
                        const int16_t *bands, const int16_t *rising, const int16_t *falling)
{
    for (int32_t c = 0; c < channels; ++c, bands += 3) {
        output[c] = weigh_band(bins, bands, rising) + weigh_band(bins, bands + 3, falling);
    }
}
