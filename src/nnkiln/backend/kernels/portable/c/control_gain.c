/* Scales each channel by a gain that depends on its noise, and compresses the result. `table` has
 * the gains for a noise of 0, 1 and 2, and then a parabola for each octave. */
static void control_gain(const uint32_t *signal, const uint32_t *noise, const int16_t *table,
                         uint32_t *output, int32_t count, int32_t shift)
{
    for (int32_t c = 0; c < count; ++c) {
        int32_t gain = table[noise[c] < 2 ? noise[c] : 2];
        if (noise[c] > 2) {
            const int32_t octave = 32 - leading_zeros((int32_t)noise[c]);
            const int32_t along = (int32_t)(noise[c] << (32 - octave) >> 21) & 1023;
            const int16_t *const terms = table + 4 * octave - 6;
            const int32_t slope = (terms[2] * along >> 5) + terms[1] * INT32_C(32);
            const uint32_t rise = ((uint32_t)slope * (uint32_t)along + 16384) >> 15;
            gain = (int16_t)((uint32_t)terms[0] + rise);
        }
        const uint32_t ratio = (uint32_t)((uint64_t)signal[c] * (uint32_t)gain >> shift);
        output[c] = ratio < 8192 ? ratio * ratio >> 20 : (ratio >> 6) - 64;
    }
}
