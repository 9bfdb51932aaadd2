/* Follows each channel's noise, and subtracts it. `shares` has the signal's in the estimate for
 * even and odd channels, then the earlier estimate's, then the least of the signal to leave.
 * `next` may be `earlier`. */
static void subtract_noise(const uint32_t *signal, const uint32_t *earlier, uint32_t *output,
                           uint32_t *estimates, uint32_t *next, int32_t count,
                           const uint32_t *shares, int32_t share_bits, int32_t estimate_bits,
                           int32_t clamping)
{
    for (int32_t c = 0; c < count; ++c) {
        const uint32_t fine = signal[c] << estimate_bits;
        const uint64_t mix = (uint64_t)fine * shares[c & 1]
                             + (uint64_t)earlier[c] * shares[2 + (c & 1)];
        const uint32_t estimate = (uint32_t)(mix >> share_bits);
        const uint32_t noise = estimate < fine ? estimate : fine;
        const uint32_t rest = (fine - noise) >> estimate_bits;
        const uint32_t least = (uint32_t)((uint64_t)signal[c] * shares[4] >> share_bits);
        output[c] = rest > least ? rest : least;
        estimates[c] = next[c] = clamping ? noise : estimate;
    }
}
