/* The monitor as a Linux program for qemu-riscv32. It follows linux.c; qemu_riscv.py is the other end. */
static intptr_t system_call(enum service service, uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d)
{
    static const uint8_t numbers[] = {63, 64, 94, 222, 226, 132, 134};
    const uintptr_t number = numbers[service];
    register uintptr_t a0 __asm__("a0") = a, a1 __asm__("a1") = b, a2 __asm__("a2") = c;
    register uintptr_t a3 __asm__("a3") = d, a4 __asm__("a4") = (uintptr_t)-1, a5 __asm__("a5") = 0;
    register uintptr_t a7 __asm__("a7") = number;
    __asm__ volatile("ecall"
                     : "+r"(a0) : "r"(a1), "r"(a2), "r"(a3), "r"(a4), "r"(a5), "r"(a7) : "memory");
    return (intptr_t)a0;
}

static uintptr_t map(uintptr_t start, uintptr_t bytes)
{
    enum { read_write = 3, private_fixed_anonymous = 0x32 };
    return (uintptr_t)system_call(sys_mmap, start, bytes, read_write, private_fixed_anonymous);
}

static uintptr_t permit(uintptr_t start, uintptr_t bytes, uintptr_t protection)
{
    return (uintptr_t)system_call(sys_mprotect, start, bytes, protection, 0);
}

/* nnkiln_enter makes a call on another stack. It exchanges s0 to s11 and sp with `registers`
 * before and after, so the host chooses what the function finds there, and sees what it leaves. */
struct call {
    uintptr_t registers[13], arguments[2], function, link;
};
__attribute__((used)) struct call nnkiln_call_record;
uintptr_t nnkiln_enter(void);

__asm__(".text\n .p2align 2\n .global nnkiln_enter\n"
        "nnkiln_enter:\n"
        "la t0, nnkiln_call_record\n sw ra, 64(t0)\n lw a0, 52(t0)\n lw a1, 56(t0)\n lw t3, 60(t0)\n"
        "jal t2, 1f\n jalr t3\n la t0, nnkiln_call_record\n lw t2, 64(t0)\n"
        "1:\n .irp register, s0, s1, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11, sp\n"
        "lw t1, 0(t0)\n sw \\register, 0(t0)\n mv \\register, t1\n addi t0, t0, 4\n .endr\n"
        "jr t2\n");

/* A breakpoint pauses the call. After any other signal it is abandoned, and the monitor carries on from here. */
static void on_signal(int number, const uintptr_t *information, const uintptr_t *context)
{
    enum { sigtrap = 5, program_counter = 40 };
    const uintptr_t facts[] = {(uintptr_t)number, context[program_counter]};
    nnkiln_report(number == sigtrap ? nnkiln_started : nnkiln_trapped, information[3], facts, sizeof facts);
    nnkiln_serve();
}

void nnkiln_entry(void)
{
    enum { sigill = 4, sigsegv = 11, siginfo_on_stack_no_defer = 0x48000004 };
    static uint64_t signal_stack[8192];
    static const uintptr_t stack[] = {(uintptr_t)signal_stack, 0, sizeof signal_stack};
    static const uintptr_t action[6] = {(uintptr_t)on_signal, siginfo_on_stack_no_defer};
    static const uintptr_t facts[] = {
        (uintptr_t)map, (uintptr_t)permit, (uintptr_t)nnkiln_enter, (uintptr_t)&nnkiln_call_record,
    };
    (void)reserve_with, (void)on_fault;
    system_call(sys_sigaltstack, (uintptr_t)stack, 0, 0, 0);
    for (uintptr_t number = sigill; number <= sigsegv; ++number) {
        system_call(sys_sigaction, number, (uintptr_t)action, 0, 8);
    }
    nnkiln_report(nnkiln_started, (uintptr_t)&nnkiln_exports, facts, sizeof facts);
    nnkiln_serve();
}
