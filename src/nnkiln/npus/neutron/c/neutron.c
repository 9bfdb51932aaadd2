/* In place of NXP's Neutron driver: each call goes to neutron.py. */
#include <stddef.h>
#include <stdint.h>

uintptr_t nnkiln_npu_start(uintptr_t, uintptr_t, uintptr_t, uintptr_t);
uintptr_t nnkiln_npu_context_bytes(uintptr_t, uintptr_t, uintptr_t, uintptr_t);
uintptr_t nnkiln_npu_prepare(uintptr_t, uintptr_t, uintptr_t, uintptr_t);
uintptr_t nnkiln_npu_run(uintptr_t, uintptr_t, uintptr_t, uintptr_t);
uintptr_t nnkiln_npu_release(uintptr_t, uintptr_t, uintptr_t, uintptr_t);

int32_t neutronInit(void)
{
    return (int32_t)nnkiln_npu_start(0, 0, 0, 0);
}

size_t neutronGetModelContextSize(void)
{
    return nnkiln_npu_context_bytes(0, 0, 0, 0);
}

int32_t neutronModelPrepare(const void *model, void **handle)
{
    return (int32_t)nnkiln_npu_prepare((uintptr_t)model, (uintptr_t)*handle, 0, 0);
}

int32_t neutronRunBlocking(void *handle, const void *data)
{
    return (int32_t)nnkiln_npu_run((uintptr_t)handle, (uintptr_t)data, 0, 0);
}

int32_t neutronModelUnprepare(void *handle)
{
    return (int32_t)nnkiln_npu_release((uintptr_t)handle, 0, 0, 0);
}
