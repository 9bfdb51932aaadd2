/* Whether box `count` shares more than `most` of its union with any box before it. */
static int32_t boxes_overlap(const float *corners, int32_t count, float most)
{
    const float *const a = corners + 4 * count;

    for (const float *b = corners; b < a; b += 4) {
        const float height = (a[2] < b[2] ? a[2] : b[2]) - (a[0] > b[0] ? a[0] : b[0]);
        const float width = (a[3] < b[3] ? a[3] : b[3]) - (a[1] > b[1] ? a[1] : b[1]);
        if (height > 0.0f && width > 0.0f) {
            const float shared = height * width;
            const float area = (a[2] - a[0]) * (a[3] - a[1]), other = (b[2] - b[0]) * (b[3] - b[1]);
            if (shared / (area + other - shared) > most) {
                return 1;
            }
        }
    }
    return 0;
}
