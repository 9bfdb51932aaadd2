/* For the bundled zig alone. Reading all of <immintrin.h> takes it longer than a small model does,
 * so the vector kernels, for which the toolchain sets this macro, get only what they use. */
#if defined(NNKILN_VECTOR_BYTES) && __clang_major__ == 22 && !defined(__IMMINTRIN_H)
#define __IMMINTRIN_H
#include <smmintrin.h>
#include <avxintrin.h>
#include <avx2intrin.h>
#include <fmaintrin.h>
#if NNKILN_VECTOR_BYTES == 64
#include <avx512fintrin.h>
#include <avx512bwintrin.h>
#include <avx512vnniintrin.h>
#endif
#undef __IMMINTRIN_H
#else
#pragma clang system_header
#include_next <immintrin.h>
#endif
