/* A stand-in for the DSP's operating system: it loads a shared library, and passes calls to it. */
#include "remote.h"

typedef struct { uint32_t name, value, size; uint16_t kind, section; } symbol;
typedef int (*dispatcher)(remote_handle64, uint32_t, remote_arg *);

static int system_call(int number, uintptr_t a, uintptr_t b, uintptr_t c)
{
    register uintptr_t r0 __asm__("r0") = a, r1 __asm__("r1") = b, r2 __asm__("r2") = c;
    register int r6 __asm__("r6") = number;
    __asm__ volatile("trap0(#1)" : "+r"(r0) : "r"(r1), "r"(r2), "r"(r6) : "memory");
    return (int)r0;
}

static void require(int condition)
{
    if (!condition) system_call(94, 1, 0, 0);
}

static void transfer(int writing, void *start, size_t bytes)
{
    for (int done = 0; bytes; start = (char *)start + done, bytes -= done) {
        require((done = system_call(63 + writing, writing, (uintptr_t)start, bytes)) > 0);
    }
}

void *memmove(void *, const void *, size_t);
void *memcpy(void *, const void *, size_t), *memset(void *, int, size_t);
void __hexagon_divsi3(void), __hexagon_udivsi3(void), __hexagon_modsi3(void), __hexagon_divsf3(void);

/* Dirty, and never more than 8-aligned. */
static void *allocate(size_t bytes)
{
    static _Alignas(128) char heap[1 << 24];
    static size_t used = 8;
    void *const start = heap + used;
    used += (bytes + 127) & -128;
    return used < sizeof heap ? memset(start, 0xA5, bytes) : NULL;
}

static void release(void *start) { require((uintptr_t)start % 128 == 8); }

static int locked;
static int lock(int mode) { return mode != 1 || locked++; }
static int unlock(void) { return --locked; }

static int equal(const char *a, const char *b)
{
    while (*a && *a == *b) ++a, ++b;
    return *a == *b;
}

static uint32_t resolve(const char *name)
{
#define OWN(function) {#function, function}
    static const struct { const char *name; void *address; } exports[] = {
        {"malloc", allocate}, {"free", release}, {"qurt_hvx_lock", lock}, {"qurt_hvx_unlock", unlock},
        OWN(memcpy), OWN(memmove), OWN(memset), OWN(__hexagon_divsi3), OWN(__hexagon_udivsi3),
        OWN(__hexagon_modsi3), OWN(__hexagon_divsf3), {NULL, NULL},
    };
    int i = 0;
    while (exports[i].name && !equal(exports[i].name, name)) ++i;
    require(exports[i].name != NULL);
    return (uintptr_t)exports[i].address;
}

static void *receive(int filled, size_t *bytes)
{
    transfer(0, bytes, 4);
    void *const start = allocate(*bytes);
    if (filled) transfer(0, start, *bytes);
    return start;
}

static dispatcher load(void)
{
    enum { loadable = 1, dynamic = 2, relative = 35, global_data = 33, jump_slot = 34 };
    enum { plt_bytes = 2, hash = 4, strings = 5, symbols = 6, data = 7, data_bytes = 8, plt = 23 };
    static _Alignas(65536) char image[1 << 22];
    static uint32_t tags[32];
    size_t bytes;
    const char *const file = receive(1, &bytes), *const wanted = receive(1, &bytes);
    const uint32_t *segment = (const uint32_t *)(file + *(const uint32_t *)(file + 28)), *entry = NULL;
    for (int count = *(const uint16_t *)(file + 44); count--; segment += 8) {
        if (segment[0] == loadable) memcpy(image + segment[2], file + segment[1], segment[4]);
        if (segment[0] == dynamic) entry = (const uint32_t *)(image + segment[2]);
    }
    uint32_t version = 2; /* DT_HEXAGON_VER, which the Hexagon ABI requires to be 3. */
    for (; entry[0]; entry += 2) {
        if (entry[0] < 32) tags[entry[0]] = entry[1];
        if (entry[0] == 0x70000001) version = entry[1];
    }
    require(version == 3);
    const symbol *const table = (const symbol *)(image + tags[symbols]);
    for (int calls = 0; calls < 2; ++calls) {
        const uint32_t *fix = (const uint32_t *)(image + tags[calls ? plt : data]);
        for (int count = tags[calls ? plt_bytes : data_bytes] / 12; count--; fix += 3) {
            const uint8_t kind = fix[1];
            require(kind == relative || kind == global_data || kind == jump_slot);
            const char *const name = image + tags[strings] + table[fix[1] >> 8].name;
            *(uint32_t *)(image + fix[0]) = fix[2] + (kind == relative ? (uintptr_t)image : resolve(name));
        }
    }
    require(tags[hash] && system_call(226, (uintptr_t)image, sizeof image, 7) == 0);
    for (uint32_t i = 0;; ++i) {
        require(i < ((const uint32_t *)(image + tags[hash]))[1]);
        if (equal(image + tags[strings] + table[i].name, wanted)) return (dispatcher)(image + table[i].value);
    }
}

void nnkiln_entry(void)
{
    for (const dispatcher invoke = load();;) {
        remote_arg arguments[16];
        remote_handle64 handle;
        uint32_t word;
        transfer(0, &handle, 8);
        transfer(0, &word, 4);
        const int in = REMOTE_SCALARS_INBUFS(word), buffers = in + REMOTE_SCALARS_OUTBUFS(word);
        for (int i = 0; i < buffers; ++i) arguments[i].buf.pv = receive(i < in, &arguments[i].buf.nLen);
        transfer(0, &arguments[buffers].h64, 8 * REMOTE_SCALARS_INHANDLES(word));
        int result = invoke(handle, word, arguments);
        require(!locked);
        transfer(1, &result, 4);
        if (result) continue;
        for (int i = in; i < buffers; ++i) transfer(1, arguments[i].buf.pv, arguments[i].buf.nLen);
        transfer(1, &arguments[buffers].h64, 8 * REMOTE_SCALARS_OUTHANDLES(word));
    }
}
