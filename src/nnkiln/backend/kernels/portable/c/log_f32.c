static float log_f32(float x)
{
    union { uint32_t bits; float value; } number;

    if (!(x > 0.0f)) {
        number.bits = x == 0.0f ? UINT32_C(0xff800000) : UINT32_C(0x7fc00000); /* -inf or NaN */
        return number.value;
    }
    if (x > 3.40282347e38f) {
        return x;
    }

    /* x = m 2^n, with m between the square roots of 1/2 and 2. Subnormal numbers are raised. */
    const int32_t raised = x < 1e-30f ? 24 : 0;
    number.value = raised ? x * 16777216.0f : x;
    const int32_t n = (int32_t)((number.bits + UINT32_C(0x004afb0d)) >> 23) - 127;
    number.bits -= (uint32_t)n << 23;

    /* ln m = 2 artanh s. */
    const float s = (number.value - 1.0f) / (number.value + 1.0f), square = s * s;
    const float series = 2.0f / 3 + square * (2.0f / 5 + square * (2.0f / 7 + square * (2.0f / 9)));
    return (float)(n - raised) * 0.693147181f + s * (2.0f + square * series);
}
