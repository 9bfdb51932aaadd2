/* What the LX106's GCC expects from the ESP8266's ROM, and so leaves out of its own library. */
#include <stddef.h>
#include <stdint.h>

/* Without `volatile`, GCC would turn these loops into calls of themselves. */
void *memmove(void *to, const void *from, size_t bytes)
{
    volatile uint8_t *const t = to;
    const uint8_t *const f = from;
    if ((uintptr_t)to < (uintptr_t)from)
        for (size_t i = 0; i < bytes; ++i) t[i] = f[i];
    else
        while (bytes--) t[bytes] = f[bytes];
    return to;
}

void *memcpy(void *to, const void *from, size_t bytes)
{
    return memmove(to, from, bytes);
}

void *memset(void *to, int value, size_t bytes)
{
    while (bytes--) ((volatile uint8_t *)to)[bytes] = (uint8_t)value;
    return to;
}

uint64_t __umulsidi3(uint32_t a, uint32_t b)
{
    const uint32_t a0 = a & 0xFFFF, a1 = a >> 16, b0 = b & 0xFFFF, b1 = b >> 16;
    const uint32_t low = a0 * b0, first = a1 * b0 + (low >> 16), second = a0 * b1 + (first & 0xFFFF);
    return (uint64_t)(a1 * b1 + (first >> 16) + (second >> 16)) << 32 | second << 16 | (low & 0xFFFF);
}

uint64_t __muldi3(uint64_t a, uint64_t b)
{
    const uint32_t cross = (uint32_t)a * (uint32_t)(b >> 32) + (uint32_t)(a >> 32) * (uint32_t)b;
    return __umulsidi3((uint32_t)a, (uint32_t)b) + ((uint64_t)cross << 32);
}

#define DIVISION(kind, divide, remainder)                                     \
    kind divide(kind a, kind b)                                               \
    {                                                                         \
        kind quotient = 0, bit = 1;                                           \
        for (; b && b <= a >> 1; b <<= 1) bit <<= 1;                          \
        for (; bit; bit >>= 1, b >>= 1)                                       \
            if (a >= b) a -= b, quotient |= bit;                              \
        return quotient;                                                      \
    }                                                                         \
    kind remainder(kind a, kind b)                                            \
    {                                                                         \
        return a - divide(a, b) * b;                                          \
    }
DIVISION(uint32_t, __udivsi3, __umodsi3)
DIVISION(uint64_t, __udivdi3, __umoddi3)

#define SIGNED_DIVISION(kind, name, divide)                                   \
    kind name(kind a, kind b)                                                 \
    {                                                                         \
        const u##kind quotient = divide(a < 0 ? -(u##kind)a : (u##kind)a,     \
                                        b < 0 ? -(u##kind)b : (u##kind)b);    \
        return (kind)((a < 0) != (b < 0) ? -quotient : quotient);             \
    }
SIGNED_DIVISION(int32_t, __divsi3, __udivsi3)
SIGNED_DIVISION(int64_t, __divdi3, __udivdi3)

/* Floats pass in the same registers as words, so these take and give their bits. */
#define SIGN 0x80000000u
#define INFINITE 0x7F800000u
#define NOT_A_NUMBER 0x7FC00000u

/* A finite float is its significand times 2 to the power of (its exponent - 150). */
static uint32_t significand_of(uint32_t bits)
{
    return (bits & 0x7FFFFF) | (bits & INFINITE ? 0x800000 : 0);
}

static int exponent_of(uint32_t bits)
{
    return bits & INFINITE ? (int)(bits >> 23 & 0xFF) : 1;
}

/* The nearest float, with halves to even. `value` is below 2 to the power of 62. */
static uint32_t rounded(uint32_t sign, uint64_t value, int exponent)
{
    int shift;
    if (!value) return sign;
    shift = 40 - __builtin_clzll(value);
    if (exponent + shift < 1) shift = 1 - exponent;
    if (shift > 62) return sign;
    if (exponent + shift > 254) return sign | INFINITE;
    if (shift > 0) value = (value + ((uint64_t)1 << (shift - 1)) - 1 + (value >> shift & 1)) >> shift;
    else value <<= -shift;
    return sign | (((uint32_t)(exponent + shift - 1) << 23) + (uint32_t)value);
}

uint32_t nnkiln_multiply(uint32_t a, uint32_t b) __asm__("__mulsf3");
uint32_t nnkiln_multiply(uint32_t a, uint32_t b)
{
    const uint32_t sign = (a ^ b) & SIGN, x = a & ~SIGN, y = b & ~SIGN;
    if (x >= INFINITE || y >= INFINITE)
        return x > INFINITE || y > INFINITE || !x || !y ? NOT_A_NUMBER : sign | INFINITE;
    return rounded(sign, __umulsidi3(significand_of(a), significand_of(b)),
                   exponent_of(a) + exponent_of(b) - 150);
}

uint32_t nnkiln_add(uint32_t a, uint32_t b) __asm__("__addsf3");
uint32_t nnkiln_add(uint32_t a, uint32_t b)
{
    const uint32_t large = (a & ~SIGN) < (b & ~SIGN) ? b : a, small = a ^ b ^ large;
    const int apart = exponent_of(large) - exponent_of(small);
    uint64_t sum;
    if ((a ^ b) == SIGN) return (a & ~SIGN) >= INFINITE ? NOT_A_NUMBER : 0;
    if ((large & ~SIGN) >= INFINITE || apart > 30) return large;
    sum = (uint64_t)significand_of(large) << apart;
    sum = (a ^ b) & SIGN ? sum - significand_of(small) : sum + significand_of(small);
    return rounded(large & SIGN, sum, exponent_of(small));
}

uint32_t nnkiln_subtract(uint32_t a, uint32_t b) __asm__("__subsf3");
uint32_t nnkiln_subtract(uint32_t a, uint32_t b)
{
    return nnkiln_add(a, b ^ SIGN);
}

uint32_t nnkiln_from_unsigned(uint32_t value) __asm__("__floatunsisf");
uint32_t nnkiln_from_unsigned(uint32_t value)
{
    return rounded(0, value, 150);
}

uint32_t nnkiln_from_signed(uint32_t value) __asm__("__floatsisf");
uint32_t nnkiln_from_signed(uint32_t value)
{
    return rounded(value & SIGN, value & SIGN ? -value : value, 150);
}

uint32_t nnkiln_to_unsigned(uint32_t bits) __asm__("__fixunssfsi");
uint32_t nnkiln_to_unsigned(uint32_t bits)
{
    const int shift = exponent_of(bits) - 150;
    if (bits & SIGN || shift < -23) return 0;
    return shift > 8 ? UINT32_MAX : shift < 0 ? significand_of(bits) >> -shift : significand_of(bits) << shift;
}
