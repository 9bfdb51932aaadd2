static void apply_window(const int16_t *frames, const int16_t *weights, int16_t *output,
                         int32_t count, int32_t length, int32_t shift)
{
    for (int32_t start = 0; start < count; start += length) {
        for (int32_t i = 0; i < length; ++i) {
            const int32_t product = (int32_t)frames[start + i] * weights[i];
            output[start + i] = (int16_t)clamp(product >> shift, INT16_MIN, INT16_MAX);
        }
    }
}
