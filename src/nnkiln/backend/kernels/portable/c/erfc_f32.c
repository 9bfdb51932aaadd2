/* Abramowitz and Stegun's formula 7.1.26, whose error is below 1.5e-7. */
static float erfc_f32(float x)
{
    const float t = 1.0f / (1.0f + 0.3275911f * (x < 0.0f ? -x : x));
    const float tail = 1.421413741f + t * (-1.453152027f + t * 1.061405429f);
    const float series = t * (0.254829592f + t * (-0.284496736f + t * tail));
    const float beyond = series * exp_f32(-x * x);
    return x < 0.0f ? 2.0f - beyond : beyond;
}
