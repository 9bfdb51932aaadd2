/* NaN passes through. */
static inline float bound_f32(float value, float low, float high)
{
    return value < low ? low : value > high ? high : value;
}
