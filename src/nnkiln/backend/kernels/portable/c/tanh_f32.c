static float tanh_f32(float x)
{
    const float square = x * x;

    /* Near 0 the subtraction below would cancel, so take the continued fraction. */
    if (square < 0.5f) {
        return x * (945.0f + square * (105.0f + square))
               / (945.0f + square * (420.0f + square * 15.0f));
    }
    const float magnitude = 1.0f - 2.0f / (exp_f32(x < 0.0f ? -2.0f * x : 2.0f * x) + 1.0f);
    return x < 0.0f ? -magnitude : magnitude;
}
