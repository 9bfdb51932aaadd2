static inline int32_t wrap_around(int32_t index, int32_t size)
{
    return index < size ? index : index - size;
}
