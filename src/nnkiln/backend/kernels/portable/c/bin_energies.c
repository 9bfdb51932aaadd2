/* Squared magnitudes of the bins in [start, end), and 0 for the rest. */
static void bin_energies(const int16_t *bins, uint32_t *output, int32_t count, int32_t start,
                         int32_t end)
{
    for (int32_t i = 0; i < count; ++i) {
        const int32_t re = bins[2 * i], im = bins[2 * i + 1];
        output[i] = i >= start && i < end ? (uint32_t)(re * re) + (uint32_t)(im * im) : 0;
    }
}
