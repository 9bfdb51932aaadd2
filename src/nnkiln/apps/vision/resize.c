/* Resizes a video's frame on this machine, to the very levels that the firmware's filter gives.
 * Only zig builds it, so it uses Clang's vectors. resizer.py defines ROWS and WEIGHT_BITS. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED __attribute__((visibility("default")))
#endif

#define HALF (1u << (WEIGHT_BITS - 1))

/* Two pixels, and two lanes whose weights are zero. */
typedef uint8_t pair_bytes __attribute__((ext_vector_type(8), aligned(1)));
typedef uint32_t pair __attribute__((ext_vector_type(8), aligned(4)));
typedef uint32_t pixel __attribute__((ext_vector_type(4)));
typedef uint8_t pixel_bytes __attribute__((ext_vector_type(4), aligned(1)));

/* Each of `count` results takes `taps` weights, from the place in the frame that `firsts` gives. */
struct axis {
    size_t count, taps;
    const uint32_t *firsts, *weights;
};

/* Several rows share each load of the weights. A store spills one byte into the next pixel. */
static void filter_across(const uint8_t *rows, size_t pitch, struct axis across, uint8_t *lines, size_t line)
{
    const pair *weights = (const pair *)across.weights;
    for (size_t x = 0; x < across.count; ++x) {
        const uint8_t *source = rows + 3 * across.firsts[x];
        pair sums[ROWS] = {0};
#pragma clang loop unroll(disable)
        for (size_t tap = 0; tap < across.taps; tap += 2, source += 6, ++weights)
            for (int row = 0; row < ROWS; ++row)
                sums[row] += *weights * __builtin_convertvector(*(const pair_bytes *)(source + row * pitch), pair);
        for (int row = 0; row < ROWS; ++row) {
            const pixel rgb = (sums[row].s2107 + sums[row].s5437 + HALF) >> WEIGHT_BITS;
            *(pixel_bytes *)(lines + row * line + 3 * x) = __builtin_convertvector(rgb, pixel_bytes);
        }
    }
}

/* From BGR to RGB. The filter reads past a row's end, so it works on copies that have room. */
EXPORTED void resize(const uint8_t *frame, size_t width, size_t height, size_t frame_pitch,
                     const struct axis *across, const struct axis *down, uint8_t *picture, size_t pitch,
                     uint8_t *restrict copies, uint8_t *restrict lines, uint32_t *restrict sums)
{
    const size_t bytes = 3 * across->count, line = bytes + 1, copy = 3 * (width + across->taps + 1);
    for (size_t y = 0; y < height; y += ROWS) {
        for (size_t row = 0; row < ROWS && y + row < height; ++row)
            memcpy(copies + row * copy, frame + (y + row) * frame_pitch, 3 * width);
        filter_across(copies, copy, *across, lines + y * line, line);
    }
    for (size_t y = 0; y < down->count; ++y) {
        for (size_t x = 0; x < bytes; ++x)
            sums[x] = HALF;
        for (size_t tap = 0; tap < down->taps; ++tap) {
            const uint32_t weight = down->weights[y * down->taps + tap];
            for (size_t x = 0; weight && x < bytes; ++x)
                sums[x] += weight * lines[(down->firsts[y] + tap) * line + x];
        }
        for (size_t x = 0; x < bytes; ++x)
            picture[y * pitch + x] = (uint8_t)(sums[x] >> WEIGHT_BITS);
    }
}
