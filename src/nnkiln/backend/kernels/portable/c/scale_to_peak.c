/* Shifts a frame left as far as its peak allows. As in TensorFlow Lite Micro, a sample of -32768
 * hides the peaks before it. */
static void scale_to_peak(const int16_t *frame, int16_t *output, int32_t *shift, int32_t count)
{
    int32_t peak = 0;

    for (int32_t i = 0; i < count; ++i) {
        const int32_t sample = frame[i];
        peak = sample > peak || sample == INT16_MIN ? sample : -sample > peak ? -sample : peak;
    }
    const int32_t bits = peak > 0 ? leading_zeros(peak) - 17 : 0;
    for (int32_t i = 0; i < count; ++i) {
        output[i] = (int16_t)((uint32_t)frame[i] << bits);
    }
    *shift = bits;
}
