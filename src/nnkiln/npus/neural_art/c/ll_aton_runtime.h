/* A stand-in for ST's LL_ATON, from its documented interface. It has only what a job needs. */
#ifndef NNKILN_LL_ATON_STAND_IN_H
#define NNKILN_LL_ATON_STAND_IN_H

#include <stdint.h>

typedef enum { LL_ATON_RT_NO_WFE, LL_ATON_RT_WFE, LL_ATON_RT_DONE } LL_ATON_RT_RetValues_t;

typedef enum {
    LL_ATON_User_IO_NOERROR,
    LL_ATON_User_IO_WRONG_ALIGN,
    LL_ATON_User_IO_WRONG_SIZE,
    LL_ATON_User_IO_WRONG_INDEX
} LL_ATON_User_IO_Result_t;

typedef LL_ATON_User_IO_Result_t stand_in_setter(uint32_t index, void *buffer, uint32_t bytes);

typedef struct {
    stand_in_setter *input_setter, *output_setter;
    const uint32_t *number;
} NN_Interface_TypeDef;

typedef struct {
    const NN_Interface_TypeDef *network;
    uintptr_t exec_state[12];
} NN_Instance_TypeDef;

#define LL_ATON_DECLARE_NAMED_NN_INTERFACE(name)                                                  \
    stand_in_setter LL_ATON_Set_User_Input_Buffer_##name, LL_ATON_Set_User_Output_Buffer_##name; \
    extern const uint32_t stand_in_number_##name;                                                 \
    static const NN_Interface_TypeDef NN_Interface_##name = {                                     \
        LL_ATON_Set_User_Input_Buffer_##name, LL_ATON_Set_User_Output_Buffer_##name,              \
        &stand_in_number_##name}

void LL_ATON_RT_RuntimeInit(void);
void LL_ATON_RT_Init_Network(NN_Instance_TypeDef *instance);
LL_ATON_RT_RetValues_t LL_ATON_RT_RunEpochBlock(NN_Instance_TypeDef *instance);
void LL_ATON_RT_DeInit_Network(NN_Instance_TypeDef *instance);
void LL_ATON_OSAL_WFE(void);
void LL_ATON_Cache_MCU_Clean_Invalidate_Range(uintptr_t start, uint32_t bytes);
void LL_ATON_Cache_MCU_Invalidate_Range(uintptr_t start, uint32_t bytes);
void LL_ATON_Cache_NPU_Invalidate(void);

#endif
