/* A finite float16, from its bits. The factor, 2^112, makes up the difference in exponent bias. */
static inline float widen_f16(int16_t half)
{
    const union {
        uint32_t bits;
        float value;
    } widened = {(uint32_t)(int32_t)half << 13 & UINT32_C(0x8FFFE000)};
    return widened.value * 5.192296858534828e33f;
}
