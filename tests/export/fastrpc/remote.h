/* FastRPC's names for what the stand-in needs. With FASTRPC_SOURCE set, the tests build the
 * stand-in with the public headers in place of this one. */
#include <stddef.h>
#include <stdint.h>

typedef uint64_t remote_handle64;
typedef union {
    struct { void *pv; size_t nLen; } buf;
    remote_handle64 h64;
} remote_arg;
struct remote_rpc_control_unsigned_module { int domain, enable; };

enum { CDSP_DOMAIN_ID = 3, DSPRPC_CONTROL_UNSIGNED_MODULE = 2 };
#define CDSP_DOMAIN "&_dom=cdsp"
#define REMOTE_SCALARS_INBUFS(word) ((word) / 0x10000 % 256)
#define REMOTE_SCALARS_OUTBUFS(word) ((word) / 0x100 % 256)
#define REMOTE_SCALARS_INHANDLES(word) ((word) / 16 % 16)
#define REMOTE_SCALARS_OUTHANDLES(word) ((word) % 16)
#define REMOTE_SCALARS_MAKEX(attributes, method, in, out, handles_in, handles_out) \
    (((((method) * 256u + (in)) * 256 + (out)) * 16 + (handles_in)) * 16 + (handles_out))
