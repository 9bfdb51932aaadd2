static float exp_f32(float x)
{
    /* Past these the result is 0 or infinite. */
    x = x < -104.0f ? -104.0f : x > 89.0f ? 89.0f : x;
    if (x != x) {
        return x;
    }

    /* x = n ln 2 + r. The first part of ln 2 is so short that its product is exact. */
    const int32_t n = (int32_t)(x * 1.44269504f + (x < 0.0f ? -0.5f : 0.5f));
    const float r = (x - (float)n * 0.693359375f) + (float)n * 2.12194440e-4f;
    float series = 1.0f / 720 + r * (1.0f / 5040);
    series = 0.5f + r * (1.0f / 6 + r * (1.0f / 24 + r * (1.0f / 120 + r * series)));

    /* 2^n may be no normal number, but each of its halves is. */
    union { uint32_t bits; float value; } first, second;
    first.bits = (uint32_t)(127 + n / 2) << 23;
    second.bits = (uint32_t)(127 + n - n / 2) << 23;
    return (1.0f + (r + r * r * series)) * first.value * second.value;
}
