static inline float floor_f32(float x)
{
    /* From 2^23 up, every float is whole. */
    if (!(x > -8388608.0f && x < 8388608.0f)) {
        return x;
    }
    const float whole = (float)(int32_t)x;
    return whole > x ? whole - 1.0f : whole;
}
