/* Lets another process read, write and call; monitor.py is the other end. A port follows this.
 *
 * The two sides take turns. The host sends any number of writes and then one other request.
 * The answer is an event: a header, then a payload of the size that the header gives.
 * It calls no library function, so that none is charged to the model.
 */
#define _DEFAULT_SOURCE 1 /* A port needs POSIX, even if the user builds with -std=c99. */
#include <stddef.h>
#include <stdint.h>

enum { nnkiln_read, nnkiln_write, nnkiln_call, nnkiln_resume };
enum { nnkiln_answered, nnkiln_started, nnkiln_called_host, nnkiln_trapped };

extern volatile uintptr_t nnkiln_host_words[5];
extern struct nnkiln_exports nnkiln_exports;
void nnkiln_entry(void);
void nnkiln_call_host(void);

/* The port defines these. */
static void nnkiln_receive(void *start, size_t bytes);
static void nnkiln_send(const void *start, size_t bytes);
static void nnkiln_end_turn(void);

static void nnkiln_report(uintptr_t event, uintptr_t value, const void *payload, size_t bytes)
{
    uintptr_t header[3];
    header[0] = event;
    header[1] = value;
    header[2] = bytes;
    nnkiln_send(header, sizeof header);
    if (bytes) nnkiln_send(payload, bytes);
    nnkiln_end_turn();
}

/* Obeys the host until it says to resume. The functions that it calls vary in type. */
#ifdef __clang__
__attribute__((no_sanitize("function")))
#endif
static void nnkiln_serve(void)
{
    typedef uintptr_t (*function)(uintptr_t, uintptr_t, uintptr_t);
    for (;;) {
        uintptr_t request[5];
        nnkiln_receive(request, sizeof request);
        if (request[0] == nnkiln_read) {
            nnkiln_report(nnkiln_answered, 0, (const void *)request[1], request[2]);
        } else if (request[0] == nnkiln_write) {
            nnkiln_receive((void *)request[1], request[2]);
        } else if (request[0] == nnkiln_call) {
            const uintptr_t result = ((function)request[1])(request[2], request[3], request[4]);
            nnkiln_report(nnkiln_answered, result, NULL, 0);
        } else {
            return;
        }
    }
}
