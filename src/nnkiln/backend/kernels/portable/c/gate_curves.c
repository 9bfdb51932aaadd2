/* Interpolates the logistic of a magnitude that has `bits` fraction bits for each entry. */
static inline int32_t gate_share(const uint16_t *sigmoid, int32_t x, int32_t bits, int32_t beyond)
{
    const int32_t size = x < 0 ? -x : x, index = size >> bits;

    if (index >= 255) {
        return beyond;
    }
    const int32_t low = sigmoid[index], rise = (int32_t)sigmoid[index + 1] - low;
    return (low << bits) + (size - (index << bits)) * rise;
}

/* Both take three times a Q3.12 value, and give Q0.15. */
static inline int32_t gate_logistic(const uint16_t *sigmoid, int32_t x)
{
    const int32_t share = gate_share(sigmoid, x, 9, INT32_C(0x7FFF) << 10);
    return (x < 0 ? (INT32_C(1) << 25) + 511 - share : share + 512) >> 10;
}

static inline int32_t gate_tanh(const uint16_t *sigmoid, int32_t x)
{
    const int32_t excess = gate_share(sigmoid, x, 8, INT32_C(0xFFFF) << 8) - (INT32_C(1) << 23);
    return (x < 0 ? 127 - excess : excess + 128) >> 8;
}
