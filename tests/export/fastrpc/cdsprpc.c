/* A stand-in for libcdsprpc. The DSP is dsp.c under qemu-hexagon, so buffers really are copied
 * between a 64-bit and a 32-bit process. STAND_IN_DSP names that program. */
#define _POSIX_C_SOURCE 200809L
#include "remote.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { unable_to_load = (int)0x80000406u, crashed = 39, bad_parameter = 14 };

static FILE *requests, *replies;
static int unsigned_domain;

static void send_bytes(const void *start, uint32_t bytes)
{
    fwrite(&bytes, sizeof bytes, 1, requests);
    fwrite(start, 1, bytes, requests);
}

static int start_dsp(const char *file, const char *symbol)
{
    static char library[1 << 22];
    char folders[4096], path[8192];
    int down[2], up[2], is_signed = 0;
    FILE *found = NULL;
    snprintf(folders, sizeof folders, "%s", getenv("ADSP_LIBRARY_PATH") ?: "");
    for (char *folder = strtok(folders, ";"); folder; folder = strtok(NULL, ";")) {
        glob_t signatures;
        snprintf(path, sizeof path, "%s/%s", folder, file);
        found = found ?: fopen(path, "rb");
        snprintf(path, sizeof path, "%s/testsig-*.so", folder);
        is_signed |= glob(path, 0, NULL, &signatures) == 0;
    }
    if (!found || !(is_signed || unsigned_domain) || pipe(down) || pipe(up)) return unable_to_load;
    if (fork() == 0) {
        dup2(down[0], 0), dup2(up[1], 1), close(down[1]);
        execlp("qemu-hexagon", "qemu-hexagon", getenv("STAND_IN_DSP"), (char *)NULL);
        _exit(1);
    }
    close(up[1]);
    requests = fdopen(down[1], "wb"), replies = fdopen(up[0], "rb");
    send_bytes(library, fread(library, 1, sizeof library, found));
    send_bytes(symbol, strlen(symbol) + 1);
    return 0;
}

int remote_handle64_invoke(remote_handle64 handle, uint32_t word, remote_arg *arguments)
{
    const unsigned in = REMOTE_SCALARS_INBUFS(word), buffers = in + REMOTE_SCALARS_OUTBUFS(word);
    int32_t result = crashed;
    fwrite(&handle, sizeof handle, 1, requests);
    fwrite(&word, sizeof word, 1, requests);
    for (unsigned i = 0; i < buffers; ++i) {
        const uint32_t bytes = arguments[i].buf.nLen;
        fwrite(&bytes, sizeof bytes, 1, requests);
        if (i < in) fwrite(arguments[i].buf.pv, 1, bytes, requests);
    }
    if (REMOTE_SCALARS_INHANDLES(word)) fwrite(&arguments[buffers].h64, 8, 1, requests);
    fflush(requests);
    if (!fread(&result, sizeof result, 1, replies) || result) return result;
    for (unsigned i = in; i < buffers; ++i) {
        if (!fread(arguments[i].buf.pv, arguments[i].buf.nLen, 1, replies)) return crashed;
    }
    if (REMOTE_SCALARS_OUTHANDLES(word) && !fread(&arguments[buffers].h64, 8, 1, replies)) return crashed;
    return 0;
}

int remote_handle64_open(const char *uri, remote_handle64 *handle)
{
    char file[256], symbol[256], rest[256];
    int32_t length = strlen(uri) + 1, result;
    remote_arg arguments[3] = {{{&length, sizeof length}}, {{(void *)uri, length}}};
    if (sscanf(uri, "file:///%255[^?]?%255[^&]%255s", file, symbol, rest) != 3) return bad_parameter;
    if (strcmp(rest, "&_modver=1.0" CDSP_DOMAIN)) return bad_parameter;
    if (!requests && (result = start_dsp(file, symbol))) return result;
    result = remote_handle64_invoke(0, REMOTE_SCALARS_MAKEX(0, 0, 2, 0, 0, 1), arguments);
    *handle = arguments[2].h64;
    return result;
}

int remote_handle64_close(remote_handle64 handle)
{
    remote_arg argument = {.h64 = handle};
    return remote_handle64_invoke(0, REMOTE_SCALARS_MAKEX(0, 1, 0, 0, 1, 0), &argument);
}

int remote_session_control(uint32_t request, void *data, uint32_t bytes)
{
    const struct remote_rpc_control_unsigned_module *asked = data;
    if (request != DSPRPC_CONTROL_UNSIGNED_MODULE || bytes != sizeof *asked) return bad_parameter;
    if (requests || asked->domain != CDSP_DOMAIN_ID) return bad_parameter;
    unsigned_domain = asked->enable;
    return 0;
}
