/* A binary heap of (score, box) pairs. The best score is first, and among equals the lowest box.
 * Boxes are numbered in floats, which hold them exactly. */
static inline int32_t candidate_precedes(const float *a, const float *b)
{
    return a[0] > b[0] || (a[0] == b[0] && a[1] < b[1]);
}

static void candidate_push(float *heap, int32_t count, float score, int32_t box)
{
    heap[2 * count] = score;
    heap[2 * count + 1] = (float)box;
    for (int32_t child = count; child > 0; child = (child - 1) / 2) {
        float *const pair = heap + 2 * child;
        float *const parent = heap + (child - 1) / 2 * 2;
        if (!candidate_precedes(pair, parent)) {
            break;
        }
        pair[0] = parent[0];
        pair[1] = parent[1];
        parent[0] = score;
        parent[1] = (float)box;
    }
}

/* Removes the first pair, leaving `count`. */
static void candidate_pop(float *heap, int32_t count)
{
    const float *const last = heap + 2 * count;
    int32_t hole = 0;

    for (int32_t child = 1; child < count; hole = child, child = 2 * child + 1) {
        child += child + 1 < count && candidate_precedes(heap + 2 * child + 2, heap + 2 * child);
        if (!candidate_precedes(heap + 2 * child, last)) {
            break;
        }
        heap[2 * hole] = heap[2 * child];
        heap[2 * hole + 1] = heap[2 * child + 1];
    }
    heap[2 * hole] = last[0];
    heap[2 * hole + 1] = last[1];
}
