/* Firmware for QEMU's MPS2 AN386 board: the agent on UART0. Macros plant mishaps. */
#include "m_agent.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define UART(offset) REGISTER(0x40004000 + (offset))
/* Nothing clears these at a reset. */
#define BYTES_READ REGISTER(0x20200000)
#define RUNS REGISTER(0x20200004)

#ifndef CYCLES
#define CYCLES REGISTER(0x40028018)
#endif

extern uint8_t __bss_start__[], __bss_end__[];
static m_arena arena;
static m_agent agent;

static void reset(void)
{
    REGISTER(0xE000ED0C) = 0x05FA0004;
    for (;;) __asm__ volatile("");
}

/* For M_TRACE, to strike in the middle of a run. */
void halfway(void);
void halfway(void)
{
    const uint32_t run = ++RUNS;
    if (run == 3 || (run >= 9 && run <= 11)) reset();
    if (run == 13) for (;;) __asm__ volatile("wfi");
}

static int read_byte(void)
{
    if (!(UART(4) & 2)) return -1;
#ifdef RESET_AT_BYTE
    if (++BYTES_READ == RESET_AT_BYTE) reset();
#endif
    return (uint8_t)UART(0);
}

static void write_byte(uint8_t byte)
{
    while (UART(4) & 1) {}
    UART(0) = byte;
}

static uint32_t read_cycles(void)
{
    return CYCLES;
}

#ifdef USER_BUFFERS
static int prepare(m_context *net)
{
    static uint32_t input[M_INPUT0_BYTES], output[M_OUTPUT0_BYTES];
    const int status = m_set_input(net, 0, input, sizeof input);
    return status ? status : m_set_output(net, 0, output, sizeof output);
}
#endif

void start(void);
void start(void)
{
    REGISTER(0xE000ED88) = 0xFu << 20;
    for (volatile uint8_t *byte = __bss_start__; byte < __bss_end__; byte++) *byte = 0;
    UART(16) = 16;
    UART(8) = 1 | 2 | 8;
    /* The receiver's interrupt is masked: it only ends the sleep. */
    __asm__ volatile("cpsid i");
    REGISTER(0xE000E100) = 1;

    agent.read = read_byte;
    agent.write = write_byte;
    agent.cycles = read_cycles;
    agent.hertz = 25000000;
    agent.memory.arena = &arena;
#ifdef USER_BUFFERS
    agent.prepare = prepare;
#endif
    for (;;) {
        UART(12) = 2;
        REGISTER(0xE000E280) = 1;
        m_agent_poll(&agent);
        __asm__ volatile("wfi");
    }
}

__attribute__((section(".vectors"))) const struct {
    uint32_t stack;
    void (*reset)(void);
} vectors = {0x20100000, start};
