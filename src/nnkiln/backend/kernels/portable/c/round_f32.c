/* Halves round to the even neighbour. */
static inline float round_f32(float x)
{
    const float below = floor_f32(x), middle = below + 0.5f;

    if (below == x || x < middle) {
        return below;
    }
    return x == middle && (int32_t)below % 2 == 0 ? below : below + 1.0f;
}
