/* A signed 4-bit weight. The low half of each byte comes first. */
static inline int32_t nibble(const uint8_t *pairs, int32_t index)
{
    return (((pairs[index >> 1] >> (index & 1) * 4) & 15) ^ 8) - 8;
}
