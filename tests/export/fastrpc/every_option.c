/* Pushes time steps from standard input, with its own buffers and the weights that come first. */
#include "net.h"

#include <stdio.h>

int main(void)
{
    static _Alignas(128) uint8_t fast[NET_FAST_BYTES + 1], slow[NET_SLOW_BYTES + 1];
    static _Alignas(128) uint8_t weights[NET_WEIGHTS_BYTES];
    static _Alignas(128) int8_t input[NET_INPUT0_BYTES], output[NET_OUTPUT0_BYTES];
    static net_context net;
    const net_memory memory = {fast, slow, weights};
    if (net_init_with(&net, &memory) != NET_ERROR_WEIGHTS) return 10;
    if (!fread(weights, sizeof weights, 1, stdin) || net_init_with(&net, &memory)) return 11;
    if (net_push(&net, input) != NET_ERROR_UNSET) return 12;
    if (net_set_output(&net, 0, output, sizeof output)) return 13;
    while (fread(input, sizeof input, 1, stdin)) {
        if (net_push(&net, input)) return 14;
    }
    fwrite(output, sizeof output, 1, stdout);
    return 0;
}
