static float pow_f32(float x, float y)
{
    if (y == 0.0f || x == 1.0f) {
        return 1.0f;
    }
    /* Only a whole power of a negative number exists. For any other, the logarithm gives NaN. */
    if (x < 0.0f && floor_f32(y) == y) {
        const float magnitude = exp_f32(y * log_f32(-x));
        return floor_f32(0.5f * y) == 0.5f * y ? magnitude : -magnitude;
    }
    return exp_f32(y * log_f32(x));
}
