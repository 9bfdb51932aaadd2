/* The exact remainder, with the sign of x, by long division in base 2. */
static float fmod_f32(float x, float y)
{
    const float divisor = y < 0.0f ? -y : y;
    float rest = x < 0.0f ? -x : x, multiple = divisor;

    if (!(divisor > 0.0f && rest <= 3.40282347e38f)) {
        return (x * y) / (x * y); /* NaN */
    }
    if (rest < divisor) {
        return x;
    }
    while (multiple <= rest - multiple) {
        multiple *= 2.0f;
    }
    for (; multiple >= divisor; multiple *= 0.5f) {
        rest = rest >= multiple ? rest - multiple : rest;
        if (multiple == divisor) {
            break;
        }
    }
    return x < 0.0f ? -rest : rest;
}
