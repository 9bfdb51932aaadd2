/* Correctly rounded, as IEEE 754 asks. */
static float sqrt_f32(float x)
{
    union { uint32_t bits; float value; } number;

    if (x < 0.0f) {
        number.bits = UINT32_C(0x7fc00000); /* NaN */
        return number.value;
    }
    if (!(x > 0.0f && x <= 3.40282347e38f)) {
        return x;
    }

    /* x = m 4^n, with m in [1, 4). Subnormal numbers are raised. */
    const int32_t raised = x < 1e-30f ? 12 : 0;
    number.value = raised ? x * 16777216.0f : x;
    const int32_t n = (int32_t)((number.bits + UINT32_C(0x00800000)) >> 24) - 64;
    number.bits -= (uint32_t)n << 24;
    float estimate = 0.7f + number.value / 3;
    for (int32_t i = 0; i < 3; ++i) {
        estimate = 0.5f * (estimate + number.value / estimate);
    }

    /* Settle the last bit in integers: the true root lies within half a step of the nearest. */
    const uint64_t target = (uint64_t)(uint32_t)(number.value * 8388608.0f) << 25;
    uint32_t root = (uint32_t)(estimate * 8388608.0f) - 2;
    while ((uint64_t)(2 * root + 1) * (2 * root + 1) < target) {
        ++root;
    }
    number.bits = ((uint32_t)(126 + n - raised) << 23) + root;
    return number.value;
}
