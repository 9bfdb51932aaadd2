static inline int16_t round_q15(int32_t product)
{
    return (int16_t)((product + 16384) >> 15);
}

/* z = (re + j im) * turn, in Q15. */
static inline void turn_q15(int16_t z[2], int32_t re, int32_t im, const int16_t *turn)
{
    z[0] = round_q15(re * turn[0] - im * turn[1]);
    z[1] = round_q15(re * turn[1] + im * turn[0]);
}

/* An FFT in place, of complex points that are already in digit-reversed order. Each stage divides
 * by its radix first, so that the result is the transform over the number of points. */
static void fft_stages_int16(int16_t *data, int32_t points, const int16_t *twiddles)
{
    int32_t span = 1;

    if (points & INT32_C(0x2AAAAAAA)) {
        for (int16_t *a = data; a < data + 2 * points; a += 4) {
            int16_t b[2];
            turn_q15(b, round_q15(a[2] * INT32_C(16383)), round_q15(a[3] * INT32_C(16383)),
                     twiddles);
            for (int32_t part = 0; part < 2; ++part) {
                const int32_t half = round_q15(a[part] * INT32_C(16383));
                a[part] = (int16_t)(half + b[part]);
                a[part + 2] = (int16_t)(half - b[part]);
            }
        }
        span = 2;
    }
    for (; span < points; span *= 4) {
        const int32_t pace = points / (2 * span), gap = 2 * span;
        for (int32_t first = 0; first < points; first += 4 * span) {
            for (int32_t k = 0; k < span; ++k) {
                int16_t *const z = data + 2 * (first + k);
                for (int32_t n = 1; n < 4; ++n) {
                    int16_t *const arm = z + n * gap;
                    int16_t turned[2];
                    turn_q15(turned, round_q15(arm[0] * INT32_C(8191)),
                             round_q15(arm[1] * INT32_C(8191)), twiddles + n * k * pace);
                    arm[0] = turned[0];
                    arm[1] = turned[1];
                }
                const int32_t re = round_q15(z[0] * INT32_C(8191));
                const int32_t im = round_q15(z[1] * INT32_C(8191));
                const int32_t even_re = re + z[2 * gap], even_im = im + z[2 * gap + 1];
                const int32_t rest_re = re - z[2 * gap], rest_im = im - z[2 * gap + 1];
                const int32_t odd_re = (int32_t)z[gap] + z[3 * gap];
                const int32_t odd_im = (int32_t)z[gap + 1] + z[3 * gap + 1];
                const int32_t turned_re = (int32_t)z[gap + 1] - z[3 * gap + 1];
                const int32_t turned_im = (int32_t)z[3 * gap] - z[gap];
                z[0] = (int16_t)(even_re + odd_re);
                z[1] = (int16_t)(even_im + odd_im);
                z[gap] = (int16_t)(rest_re + turned_re);
                z[gap + 1] = (int16_t)(rest_im + turned_im);
                z[2 * gap] = (int16_t)(even_re - odd_re);
                z[2 * gap + 1] = (int16_t)(even_im - odd_im);
                z[3 * gap] = (int16_t)(rest_re - turned_re);
                z[3 * gap + 1] = (int16_t)(rest_im - turned_im);
            }
        }
    }
}

/* Each frame, padded with zeros to 2 * points samples, gives points + 1 complex bins. Pairs of
 * samples are transformed as complex numbers, and their two spectra then separated. */
static void real_fft_int16(const int16_t *frames, int16_t *bins, int32_t count, int32_t samples,
                           int32_t points, const int16_t *twiddles, const int16_t *separators)
{
    for (; count > 0; --count, frames += samples, bins += 2 * points + 2) {
        for (int32_t pair = 0; pair < points; ++pair) {
            int32_t place = 0, digits = pair, rest = points;
            for (; rest >= 4; rest >>= 2, digits >>= 2) {
                place += (digits & 3) * (rest >> 2);
            }
            place += digits;
            bins[2 * place] = 2 * pair < samples ? frames[2 * pair] : 0;
            bins[2 * place + 1] = 2 * pair + 1 < samples ? frames[2 * pair + 1] : 0;
        }
        fft_stages_int16(bins, points, twiddles);

        const int32_t evens = round_q15(bins[0] * INT32_C(16383));
        const int32_t odds = round_q15(bins[1] * INT32_C(16383));
        bins[0] = (int16_t)(evens + odds);
        bins[2 * points] = (int16_t)(evens - odds);
        bins[1] = bins[2 * points + 1] = 0;
        for (int32_t k = 1; k <= points / 2; ++k) {
            int16_t *const low = bins + 2 * k, *const high = bins + 2 * (points - k);
            const int32_t low_re = round_q15(low[0] * INT32_C(16383));
            const int32_t low_im = round_q15(low[1] * INT32_C(16383));
            const int32_t high_re = round_q15(high[0] * INT32_C(16383));
            const int32_t high_im = round_q15((int16_t)-(int32_t)high[1] * INT32_C(16383));
            const int32_t re = low_re + high_re, im = low_im + high_im;
            int16_t odd[2];
            turn_q15(odd, low_re - high_re, low_im - high_im, separators + 2 * (k - 1));
            low[0] = (int16_t)((re + odd[0]) >> 1);
            low[1] = (int16_t)((im + odd[1]) >> 1);
            high[0] = (int16_t)((re - odd[0]) >> 1);
            high[1] = (int16_t)((odd[1] - im) >> 1);
        }
    }
}
