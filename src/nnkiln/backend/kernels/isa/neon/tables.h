/* 256 entries, 64 at a time. An index beyond those leaves its byte alone. */
@NAME@_VEC_INLINE vec vec_look_up(const uint8_t *table, vec bytes)
{
    const uint8x16_t indices = (uint8x16_t)bytes;
    uint8x16_t found = vqtbl4q_u8(vld1q_u8_x4(table), indices);
    found = vqtbx4q_u8(found, vld1q_u8_x4(table + 64), indices - 64);
    found = vqtbx4q_u8(found, vld1q_u8_x4(table + 128), indices - 128);
    return (vec)vqtbx4q_u8(found, vld1q_u8_x4(table + 192), indices - 192);
}
