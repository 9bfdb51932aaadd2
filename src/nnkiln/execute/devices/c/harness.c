/* How every device reaches a model: a table of functions, and calls back to the host. */
#include <stddef.h>
#include <stdint.h>

/* Each port defines these. */
void nnkiln_entry(void);
void nnkiln_call_host(void);

/* A host call's number and arguments. The host puts the result first. */
volatile uintptr_t nnkiln_host_words[5];

#define NNKILN_DEFINE(name, number)                                       \
    uintptr_t name(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d);   \
    uintptr_t name(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d)    \
    {                                                                     \
        nnkiln_host_words[0] = number;                                    \
        nnkiln_host_words[1] = a;                                         \
        nnkiln_host_words[2] = b;                                         \
        nnkiln_host_words[3] = c;                                         \
        nnkiln_host_words[4] = d;                                         \
        nnkiln_call_host();                                               \
        return nnkiln_host_words[0];                                      \
    }
NNKILN_HOST_CALLS(NNKILN_DEFINE)

/* `pointers` has the address of each member of the memory in turn, then of each buffer that the user supplies. */
static int nnkiln_initialize(NNKILN_MODEL(context) *net, void *const volatile *pointers)
{
    NNKILN_MODEL(memory) memory;
    int status;
#define NNKILN_ASSIGN(name) memory.name = *pointers++;
    NNKILN_REGIONS(NNKILN_ASSIGN)
    status = NNKILN_MODEL(init_with)(net, &memory);
#define NNKILN_SET(role, index, bytes) \
    if (!status) status = NNKILN_MODEL(set_##role)(net, index, *pointers++, bytes);
    NNKILN_SUPPLIED(NNKILN_SET)
    return status;
}

typedef void (*nnkiln_function)(void);

struct nnkiln_exports {
    size_t context_bytes;
    volatile uintptr_t *host_words;
    nnkiln_function functions[6];
};

#ifdef __ELF__
__attribute__((used, section(".data.nnkiln_exports")))
#endif
struct nnkiln_exports nnkiln_exports = {
    sizeof(NNKILN_MODEL(context)),
    nnkiln_host_words,
    {
        (nnkiln_function)nnkiln_initialize,
        (nnkiln_function)NNKILN_MODEL(input),
        (nnkiln_function)NNKILN_MODEL(output),
        (nnkiln_function)NNKILN_MODEL(run),
        nnkiln_call_host,
        nnkiln_entry,
    },
};
