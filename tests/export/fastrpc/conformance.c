/* Builds only if the generated declarations agree with FastRPC's public headers. */
#include "AEEStdErr.h"
#include "remote.h"
#include "net_remote.h"

#define SAME(ours, theirs) _Static_assert((ours) == (theirs), #ours)

SAME(sizeof(nnkiln_rpc_argument), sizeof(remote_arg));
SAME(offsetof(nnkiln_rpc_argument, buffer.start), offsetof(remote_arg, buf.pv));
SAME(offsetof(nnkiln_rpc_argument, buffer.bytes), offsetof(remote_arg, buf.nLen));
SAME(offsetof(nnkiln_rpc_argument, handle), offsetof(remote_arg, h64));
SAME(NNKILN_RPC_CALL(3, 200, 77, 5, 9), REMOTE_SCALARS_MAKEX(0, 3, 200, 77, 5, 9));
SAME(nnkiln_rpc_compute_dsp, CDSP_DOMAIN_ID);
SAME((int)nnkiln_rpc_request_unsigned, (int)DSPRPC_CONTROL_UNSIGNED_MODULE);
SAME(sizeof(struct nnkiln_rpc_unsigned), sizeof(struct remote_rpc_control_unsigned_module));
SAME(offsetof(struct nnkiln_rpc_unsigned, enable), offsetof(struct remote_rpc_control_unsigned_module, enable));
SAME(NNKILN_RPC_NO_MEMORY, (int)(DSP_AEE_EOFFSET + AEE_ENOMEMORY));
SAME(NNKILN_RPC_BAD_ARGUMENT, (int)(DSP_AEE_EOFFSET + AEE_EBADPARM));
SAME(NNKILN_RPC_UNSUPPORTED, (int)(DSP_AEE_EOFFSET + AEE_EUNSUPPORTED));
