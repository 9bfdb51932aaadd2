/* Name what is in a picture. This file is the same for the CPU, the DSP and the NPU. */
#include <stdio.h>

#include "net_postprocess.h"
#include "net_preprocess.h"
#include "net_static.h"

static uint8_t frame[NET_FRAME_BYTES];

int main(void)
{
    static net_context net;
    net_class best;

    /* A file stands in for the camera. With an NPU, net_init_static also sets the cache hooks. */
    FILE *camera = fopen("frame.rgb", "rb");
    if (!camera || net_init_static(&net) != NET_OK) {
        puts("cannot open frame.rgb, or cannot start the model");
        return 2;
    }
    while (fread(frame, sizeof frame, 1, camera)) {
        net_preprocess(&net, frame);
        if (net_run(&net) != NET_OK) return 1;
        puts(net_classify(&net, 0.3f, &best, 1) ? net_label(best.index) : "not sure");
    }
    return fclose(camera);
}
