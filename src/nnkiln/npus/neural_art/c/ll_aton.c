/* In place of ST's LL_ATON, and of the C that its compiler wrote: each call goes to stand_in.py. */
#include "ll_aton_runtime.h"

enum { START, SET_INPUT, SET_OUTPUT, BEGIN, EPOCH, END, WAIT, CLEAN, INVALIDATE, INVALIDATE_NPU };

uintptr_t nnkiln_npu_call(uintptr_t, uintptr_t, uintptr_t, uintptr_t);

void LL_ATON_RT_RuntimeInit(void)
{
    nnkiln_npu_call(START, 0, 0, 0);
}

void LL_ATON_RT_Init_Network(NN_Instance_TypeDef *instance)
{
    nnkiln_npu_call(BEGIN, *instance->network->number, (uintptr_t)instance->exec_state,
                    sizeof instance->exec_state);
}

LL_ATON_RT_RetValues_t LL_ATON_RT_RunEpochBlock(NN_Instance_TypeDef *instance)
{
    return (LL_ATON_RT_RetValues_t)nnkiln_npu_call(EPOCH, *instance->network->number, 0, 0);
}

void LL_ATON_RT_DeInit_Network(NN_Instance_TypeDef *instance)
{
    nnkiln_npu_call(END, *instance->network->number, 0, 0);
}

void LL_ATON_OSAL_WFE(void)
{
    nnkiln_npu_call(WAIT, 0, 0, 0);
}

void LL_ATON_Cache_MCU_Clean_Invalidate_Range(uintptr_t start, uint32_t bytes)
{
    nnkiln_npu_call(CLEAN, start, bytes, 0);
}

void LL_ATON_Cache_MCU_Invalidate_Range(uintptr_t start, uint32_t bytes)
{
    nnkiln_npu_call(INVALIDATE, start, bytes, 0);
}

void LL_ATON_Cache_NPU_Invalidate(void)
{
    nnkiln_npu_call(INVALIDATE_NPU, 0, 0, 0);
}

/* The network's number is the upper half of the index that goes to Python. */
#define SETTER(call, function, number)                                                            \
    LL_ATON_User_IO_Result_t function(uint32_t index, void *buffer, uint32_t bytes)               \
    {                                                                                             \
        return (LL_ATON_User_IO_Result_t)nnkiln_npu_call(call, (uint32_t)(number) << 16 | index,  \
                                                         (uintptr_t)buffer, bytes);               \
    }

#define NETWORK(name, number)                                                                     \
    const uint32_t stand_in_number_##name = number;                                               \
    SETTER(SET_INPUT, LL_ATON_Set_User_Input_Buffer_##name, number)                               \
    SETTER(SET_OUTPUT, LL_ATON_Set_User_Output_Buffer_##name, number)

