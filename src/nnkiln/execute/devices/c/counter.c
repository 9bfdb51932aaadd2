/* Unicorn's hooks for counting.py, which declares these structures too. They run on this machine,
 * for each block and each read of flash: Python would take many times as long. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED __attribute__((visibility("default")))
#endif

#define BUCKETS 65536
#define IF_THEN_STATE 0x0600FC00u /* Its bits in the status register. */

/* Fully associative. It drops the line used least recently, and fills one a read at a time. */
struct cache {
    uint64_t reads_a_line, most, count;
    /* The most recently used is first. `filled` has a bit for each read: a board has at most 128. */
    struct line { uint64_t tag, filled[2]; } *lines;
};

/* A block, and the one that ran before it. */
struct edge {
    int64_t step; /* It is -1 outside the steps. */
    uint64_t before, before_size, address, size;
    uint64_t times, code_misses, data_misses;
    struct edge *older, *in_bucket;
};

struct counter {
    int (*read_register)(void *, int, void *);
    int (*write_register)(void *, int, const void *);
    int link, stack, status;
    const uint64_t *entries; /* Pairs of an address and a step, and then a zero. */
    struct cache *code, *data; /* Null if there are no wait states. They may be the same. */
    uint64_t read_bytes, code_cache_bytes, lowest_stack_pointer, last_read;
    struct edge *newest, *current;
    uint64_t step_return, out_of_memory;
    struct edge *buckets[BUCKETS];
};

/* `read` is an address, divided by the width of a read. */
EXPORTED int misses(struct cache *cache, uint64_t read)
{
    struct line *lines = cache->lines, line = {read / cache->reads_a_line, {0, 0}};
    uint64_t part = read % cache->reads_a_line, bit = (uint64_t)1 << part % 64, place = 0;
    while (place < cache->count && lines[place].tag != line.tag) place++;
    if (place < cache->count) line = lines[place];
    else if (cache->count < cache->most) cache->count++;
    else place--;
    if (place) memmove(lines + 1, lines, place * sizeof line);
    lines[0] = line;
    lines[0].filled[part / 64] |= bit;
    return !(line.filled[part / 64] & bit);
}

static uint64_t value_of(const struct counter *counter, void *machine, int name)
{
    uint64_t value = 0;
    counter->read_register(machine, name, &value);
    return value;
}

static int64_t step_at(struct counter *counter, void *machine, uint64_t address)
{
    int64_t step = address == counter->step_return ? -1 : counter->current->step;
    for (const uint64_t *entry = counter->entries; step < 0 && entry[0]; entry += 2) {
        if (entry[0] == address) {
            step = (int64_t)entry[1];
            counter->step_return = value_of(counter, machine, counter->link) & ~(uint64_t)1;
        }
    }
    return step;
}

EXPORTED void on_block(void *machine, uint64_t address, uint32_t size, struct counter *counter)
{
    int64_t step = step_at(counter, machine, address);
    uint64_t before = counter->current->address, before_size = counter->current->size;
    struct edge **bucket = &counter->buckets[(address / 2 + 31 * before + 1021 * (uint64_t)step) % BUCKETS];
    struct edge *edge = *bucket;
    while (edge && !(edge->address == address && edge->before == before && edge->step == step &&
                     edge->size == size && edge->before_size == before_size))
        edge = edge->in_bucket;
    if (!edge) {
        uint64_t pointer = value_of(counter, machine, counter->stack);
        if (pointer < counter->lowest_stack_pointer) counter->lowest_stack_pointer = pointer;
        if (!(edge = malloc(sizeof *edge))) {
            counter->out_of_memory = 1;
            return;
        }
        *edge = (struct edge){step, before, before_size, address, size, 0, 0, 0, counter->newest, *bucket};
        counter->newest = *bucket = edge;
    }
    counter->current = edge;
    edge->times++;
    /* A loop of one block, that fills at most half of the cache, stays there. */
    if (!counter->code || (before == address && before_size == size && 2 * size <= counter->code_cache_bytes)) return;
    for (uint64_t read = address / counter->read_bytes; read * counter->read_bytes < address + size; read++)
        edge->code_misses += misses(counter->code, read);
}

EXPORTED void on_read(void *machine, int kind, uint64_t address, int size, int64_t value, struct counter *counter)
{
    uint64_t status = value_of(counter, machine, counter->status), read = address / counter->read_bytes;
    (void)kind, (void)size, (void)value;
    /* To call a hook, Unicorn 2.1 stores the state of an IT block, and never clears it. */
    if (status & IF_THEN_STATE) {
        status &= ~(uint64_t)IF_THEN_STATE;
        counter->write_register(machine, counter->status, &status);
    }
    if (read != counter->last_read) counter->current->data_misses += misses(counter->data, read);
    counter->last_read = read;
}

EXPORTED void release(struct counter *counter)
{
    for (struct edge *edge; (edge = counter->newest); free(edge)) counter->newest = edge->older;
}
