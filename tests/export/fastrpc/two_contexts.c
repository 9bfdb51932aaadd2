/* Runs two contexts in turn on the inputs that follow each other on standard input. */
#include "net.h"

#include <stdio.h>

int main(void)
{
    static net_arena arenas[2];
    static net_context nets[2];
    if (net_run(nets) != NET_ERROR_MEMORY) return 10;
    if (net_init(nets, arenas) || net_init(nets + 1, arenas + 1)) return 11;
    for (int turn = 0; turn < 4; ++turn) {
        net_context *const net = nets + turn % 2;
        if (!fread(net_input0(net), NET_INPUT0_BYTES, 1, stdin)) return 12;
        if (!fread(net_input1(net), NET_INPUT1_BYTES, 1, stdin) || net_run(net)) return 13;
        fwrite(net_output0(net), NET_OUTPUT0_BYTES, 1, stdout);
        fwrite(net_output(net, 1), NET_OUTPUT1_BYTES, 1, stdout);
    }
    if (net_self_test(nets)) return 14;
    net_close(nets);
    return net_run(nets) == NET_ERROR_MEMORY ? net_run(nets + 1) : 15;
}
