/* scale * ln(input << shift). corrections[i] is log2(1 + x) - x at x = i / 128, in Q16. */
static void scaled_logarithms(const uint32_t *input, int16_t *output, int32_t count, int32_t shift,
                              uint32_t scale, const int16_t *corrections)
{
    for (int32_t c = 0; c < count; ++c) {
        const uint32_t raised = (input[c] << shift) > 1 ? input[c] << shift : 1;
        const int32_t octave = 31 - leading_zeros((int32_t)raised);
        const int32_t along = (int32_t)(raised << (31 - octave) >> 15 & 0xFFFF);
        const int32_t before = corrections[along >> 9], after = corrections[(along >> 9) + 1];
        const int32_t correction = before + ((after - before) * (along & 511) >> 16);
        const int32_t binary = (octave << 16) + along + correction;
        const uint32_t natural = (uint32_t)(((int64_t)binary * 45426 + 32768) >> 16);
        const uint32_t scaled = (natural * scale + 32768) >> 16;
        output[c] = (int16_t)(scaled < 32767 ? scaled : 32767);
    }
}
