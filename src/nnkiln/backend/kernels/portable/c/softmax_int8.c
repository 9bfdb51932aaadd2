/* exponentials[d] is exp, in Q0.31, of a value d steps below the greatest. Past `last` it is as
 * at `last`. The output may be the input. */
static void softmax_int8(const int8_t *input, int8_t *output, int32_t count,
                         const int32_t *exponentials, int32_t last)
{
    /* From a total of 512, in Q12.19, every share rounds to 0. */
    const int32_t most = INT32_C(1) << 28;
    int32_t greatest = -128, total = 0, shift = 31;

    for (int32_t i = 0; i < count; ++i) {
        greatest = input[i] > greatest ? input[i] : greatest;
    }
    for (int32_t i = 0; i < count && total < most; ++i) {
        const int32_t below = greatest - input[i];
        total += ((exponentials[below < last ? below : last] >> 11) + 1) >> 1;
    }

    /* Scale the total into [1, 2), and find its reciprocal by three Newton steps in Q2.29. */
    int32_t half = (total < most ? total : most) * 4;
    for (; half < INT32_C(0x40000000); half *= 2) {
        --shift;
    }
    int32_t reciprocal = INT32_C(1515870810) + multiply_q31(half, -INT32_C(1010580540));
    for (int32_t i = 0; i < 3; ++i) {
        const int32_t error = (INT32_C(1) << 29) - multiply_q31(half, reciprocal);
        reciprocal += multiply_q31(reciprocal, error) * 4;
    }
    reciprocal = reciprocal < INT32_C(0x40000000) ? reciprocal * 2 : INT32_MAX;

    for (int32_t i = 0; i < count; ++i) {
        const int32_t below = greatest - input[i];
        const int32_t power = exponentials[below < last ? below : last];
        const int32_t share = ((multiply_q31(power, reciprocal) >> shift) + 1) >> 1;
        output[i] = (int8_t)((share < 255 ? share : 255) - 128);
    }
}
