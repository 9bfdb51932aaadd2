/* As bytes, since the same memory holds other types before and after. */
static void copy_bytes(void *destination, const void *source, size_t count)
{
    for (size_t i = 0; i < count; ++i) {
        ((unsigned char *)destination)[i] = ((const unsigned char *)source)[i];
    }
}
