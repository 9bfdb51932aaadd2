static inline float relu_f32(float value)
{
    return value < 0.0f ? 0.0f : value;
}
