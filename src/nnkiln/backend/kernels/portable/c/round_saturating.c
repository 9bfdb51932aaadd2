/* The nearest integer in [low, high], with halves away from zero. NaN gives 0. */
static inline int32_t round_saturating(float value, int32_t low, int32_t high)
{
    if (value > (float)low && value < (float)high) {
        const int32_t whole = (int32_t)value;
        const float rest = value - (float)whole;
        return whole + (rest >= 0.5f) - (rest <= -0.5f);
    }
    return value >= (float)high ? high : value <= (float)low ? low : 0;
}
