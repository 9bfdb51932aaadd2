/* Name the word in each second of a recording. */
#include <stdio.h>
#include <string.h>

#include "words_postprocess.h"

/* A recording stands in for the microphone. */
static const int16_t sound[] = {
#include "sound.inc"
};

static words_arena arena;
static words_context net;

int main(void)
{
    const size_t second = WORDS_INPUT0_ELEMENTS, samples = sizeof sound / sizeof *sound;

    if (words_init(&net, &arena)) {
        return 1;
    }
    for (size_t start = 0; start + second <= samples; start += second) {
        words_class best;
        memcpy(words_input0(&net), sound + start, second * sizeof *sound);
        if (words_run(&net)) {
            return 1;
        }
        if (words_classify(&net, 0.5f, &best, 1)) {
            puts(words_label(best.index));
        }
    }
    return 0;
}
