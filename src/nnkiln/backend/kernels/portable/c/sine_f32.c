/* The sine of x plus some quarter turns, so that 1 gives the cosine. */
static float sine_f32(float x, uint32_t quarters)
{
    /* The bits of 1 / (2 pi), after a word of zeros. */
    static const uint32_t inverse[] = {
        0, 0x28be60db, 0x9391054a, 0x7f09d5f4, 0x7d4d3770, 0x36d8a566, 0x4f10e410,
    };
    union { uint32_t bits; float value; } number;
    float r = x;

    number.value = x;
    const int32_t exponent = (int32_t)(number.bits >> 23 & 0xff);
    if (exponent == 255) {
        return x - x; /* NaN */
    }
    if (exponent >= 126) {
        /* Earlier bits than these 64 would give whole turns, and later ones too little to matter. */
        const uint32_t *const words = inverse + (exponent - 118) / 32;
        const int32_t skipped = (exponent - 118) % 32;
        const uint64_t window = ((uint64_t)words[0] << 32 | words[1]) << skipped
                                | (uint64_t)words[2] >> (32 - skipped);
        uint32_t turn = (uint32_t)(window * ((number.bits & 0x7fffff) | 0x800000) >> 32);
        turn = (x < 0.0f ? 0 - turn : turn) + 0x20000000;
        quarters += turn >> 30;
        r = (float)((int32_t)(turn & 0x3fffffff) - 0x20000000) * (1.57079633f / 0x40000000);
    }

    /* Now r is at most an eighth of a turn. */
    const float s = r * r;
    const float result = quarters & 1
        ? 1.0f - s * (1.0f / 2 - s * (1.0f / 24 - s * (1.0f / 720 - s * (1.0f / 40320))))
        : r - r * s * (1.0f / 6 - s * (1.0f / 120 - s * (1.0f / 5040 - s * (1.0f / 362880))));
    return quarters & 2 ? -result : result;
}
