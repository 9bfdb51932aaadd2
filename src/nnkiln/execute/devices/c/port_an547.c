/* The monitor on QEMU's Arm MPS3 AN547 board; qemu_system.py is the other end.
 *
 * The model runs in thread mode, under the MPU. Every exception comes to one handler, which
 * the MPU ignores. That stops the clock, and lets the host change the registers and resume.
 */
#define REGISTER(address) (*(volatile uint32_t *)(address))
#define SYSTEM_COUNTER 0x58100000u
#define SYSTEM_TIMER 0x58000000u
#define NAKED __attribute__((naked, used))

enum { timer_interrupt = 3, monitor_stack_words = 1024 };
enum { sys_open = 1, sys_write = 5, sys_read = 6, sys_seek = 10, sys_exit = 24 };

/* What the handler pushes. The core itself has pushed the rest on the model's stack. */
struct saved {
    uint32_t frame, r4_to_r11[8], exception_return, s16_to_s31[16];
};

static struct {
    uint32_t exception, fault_status, fault_address, ticks[2], frame[8], host_words[5];
    struct saved saved;
} trap;

static uint64_t monitor_stack[monitor_stack_words / 2];
/* Entering, leaving and calling the host use this, so as to leave no mark on the model's stack. */
__attribute__((used)) uint64_t nnkiln_spare_stack[32];
static uintptr_t bell_in, bell_out, requests, events;

/* Semihosting's standard streams are text on Windows, so they only say whose turn it is. */
static uintptr_t semihost(uintptr_t operation, uintptr_t a, uintptr_t b, uintptr_t c)
{
    volatile uintptr_t block[3];
    block[0] = a;
    block[1] = b;
    block[2] = c;
    register uintptr_t result __asm__("r0") = operation;
    register uintptr_t argument __asm__("r1") = (uintptr_t)block;
    __asm__ volatile("bkpt 0xab" : "+r"(result) : "r"(argument) : "memory");
    return result;
}

static void nnkiln_receive(void *start, size_t bytes)
{
    semihost(sys_read, requests, (uintptr_t)start, bytes);
}

static void nnkiln_send(const void *start, size_t bytes)
{
    semihost(sys_write, events, (uintptr_t)start, bytes);
}

static void nnkiln_end_turn(void)
{
    char bell = '!';
    semihost(sys_write, bell_out, (uintptr_t)&bell, 1);
    if (semihost(sys_read, bell_in, (uintptr_t)&bell, 1) != 0) semihost(sys_exit, 0, 0, 0);
    semihost(sys_seek, requests, 0, 0);
    semihost(sys_seek, events, 0, 0);
}

static uintptr_t set_window(uintptr_t slot, uintptr_t base, uintptr_t limit)
{
    REGISTER(0xE000ED98) = slot;
    REGISTER(0xE000ED9C) = base;
    REGISTER(0xE000EDA0) = limit;
    return 0;
}

/* Interrupts the model when it has run for so many more ticks. */
static uintptr_t set_alarm(uintptr_t low, uintptr_t high)
{
    const uint64_t now = REGISTER(SYSTEM_COUNTER + 8) | (uint64_t)REGISTER(SYSTEM_COUNTER + 12) << 32;
    const uint64_t then = now + (low | (uint64_t)high << 32);
    REGISTER(SYSTEM_TIMER + 0x2C) = 0;
    REGISTER(SYSTEM_TIMER + 0x20) = (uint32_t)then;
    REGISTER(SYSTEM_TIMER + 0x24) = (uint32_t)(then >> 32);
    REGISTER(SYSTEM_TIMER + 0x2C) = 1;
    REGISTER(0xE000E280) = 1u << timer_interrupt;
    return 0;
}

static void copy(volatile uint32_t *to, const volatile uint32_t *from, size_t bytes)
{
    for (; bytes; bytes -= 4) *to++ = *from++;
}

__attribute__((used)) void nnkiln_on_exception(struct saved *saved);
__attribute__((used)) void nnkiln_on_exception(struct saved *saved)
{
    const uint32_t stacking_failed = 0x1010;
    trap.exception = REGISTER(0xE000ED04) & 0x1FF;
    trap.fault_status = REGISTER(0xE000ED28);
    trap.fault_address = REGISTER(0xE000ED34);
    REGISTER(0xE000ED28) = trap.fault_status;
    REGISTER(0xE000ED24) = 0; /* A fault in stacking is left pending. */
    copy(trap.ticks, &REGISTER(SYSTEM_COUNTER + 8), sizeof trap.ticks);
    if (!(trap.fault_status & stacking_failed))
        copy(trap.frame, (const uint32_t *)saved->frame, sizeof trap.frame);
    copy(trap.host_words, (const volatile uint32_t *)nnkiln_host_words, sizeof trap.host_words);
    copy(&trap.saved.frame, &saved->frame, sizeof *saved);
    nnkiln_report(nnkiln_trapped, (uintptr_t)saved, &trap, sizeof trap);
    nnkiln_serve();
}

/* The vector instructions are given as numbers, for builds with no floating-point unit. */
NAKED static void on_exception(void)
{
    __asm__("cpsid f\n"
            "movw r0, #0\n movt r0, #0x5810\n movs r1, #0\n str r1, [r0]\n"
            ".inst.w 0xED2D8B10\n" /* vpush {d8-d15} */
            "mrs r3, psp\n"
            "push {r3-r11, lr}\n"
            "mov r0, sp\n"
            "bl nnkiln_on_exception\n"
            "pop {r3-r11, lr}\n"
            "msr psp, r3\n"
            ".inst.w 0xECBD8B10\n" /* vpop {d8-d15} */
            "movw r0, #0\n movt r0, #0x5810\n movs r1, #1\n str r1, [r0]\n"
            /* QEMU forgets the alarm when the counter starts, until the timer is written to. */
            "movt r0, #0x5800\n ldr r1, [r0, #0x20]\n str r1, [r0, #0x20]\n"
            "cpsie f\n bx lr");
}

#define SPARE_TOP(to) \
    "movw " to ", #:lower16:nnkiln_spare_stack + 256\n movt " to ", #:upper16:nnkiln_spare_stack + 256\n"

/* Calls r12 with r3 as its stack. It leaves the stack pointer that came back in r1. */
NAKED static void enter(void)
{
    __asm__("mov sp, r3\n blx r12\n mov r1, sp\n" SPARE_TOP("r2") "mov sp, r2\n udf #0");
}

NAKED void nnkiln_call_host(void)
{
    __asm__("mov r1, sp\n" SPARE_TOP("r2") "mov sp, r2\n udf #1\n mov sp, r1\n bx lr");
}

__attribute__((noinline)) static void announce(void)
{
    volatile uintptr_t facts[5];
    bell_in = semihost(sys_open, (uintptr_t) ":tt", 0, 3);
    bell_out = semihost(sys_open, (uintptr_t) ":tt", 4, 3);
    requests = semihost(sys_open, (uintptr_t) "requests", 1, 8);
    events = semihost(sys_open, (uintptr_t) "events", 3, 6);
    facts[0] = (uintptr_t)set_window;
    facts[1] = (uintptr_t)set_alarm;
    facts[2] = (uintptr_t)enter;
    facts[3] = (uintptr_t)nnkiln_spare_stack + sizeof nnkiln_spare_stack;
    facts[4] = REGISTER(0xE000ED90) >> 8 & 0xFF; /* How many windows the MPU has. */
    nnkiln_report(nnkiln_started, (uintptr_t)&nnkiln_exports, (const void *)(uintptr_t)facts,
                  sizeof facts);
    nnkiln_serve();
}

void nnkiln_entry(void)
{
    REGISTER(0xE000ED88) = 0xFu << 20;    /* Enable the floating-point and vector unit, */
    REGISTER(0xE000EF34) = 1u << 31;      /* and have exceptions save its registers at once. */
    __asm__ volatile("dsb\n isb" : : : "memory");
    REGISTER(0xE000EDC0) = 0xFF;          /* The MPU's windows hold normal memory. */
    REGISTER(0xE000E100) = 1u << timer_interrupt;
    announce();
    REGISTER(0xE000ED94) = 1;
    __asm__ volatile("msr psp, %0\n msr control, %1\n isb\n udf #2"
                     : : "r"(nnkiln_spare_stack + 32), "r"(2));
}

#define FOUR on_exception, on_exception, on_exception, on_exception
__attribute__((used, section(".nnkiln.vectors"))) static const struct {
    uint64_t *stack;
    void (*reset)(void);
    void (*others[20])(void);
} vectors = {monitor_stack + monitor_stack_words / 2, nnkiln_entry, {FOUR, FOUR, FOUR, FOUR, FOUR}};
