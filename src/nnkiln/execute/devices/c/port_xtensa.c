/* The monitor as a Linux program for qemu-xtensa. It follows linux.c; process.py is the other end. */
static intptr_t system_call(enum service service, uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d)
{
    static const uint8_t numbers[] = {12, 13, 119, 80, 82, 224, 226};
    const uintptr_t number = numbers[service];
    register uintptr_t a2 __asm__("a2") = number, a6 __asm__("a6") = a, a3 __asm__("a3") = b;
    register uintptr_t a4 __asm__("a4") = c, a5 __asm__("a5") = d;
    register uintptr_t a8 __asm__("a8") = (uintptr_t)-1, a9 __asm__("a9") = 0;
    __asm__ volatile("syscall"
                     : "+r"(a2) : "r"(a6), "r"(a3), "r"(a4), "r"(a5), "r"(a8), "r"(a9) : "memory");
    return (intptr_t)a2;
}

static uintptr_t reserve(uintptr_t bytes)
{
    return reserve_with(bytes, 0x802);
}

static uintptr_t permit(uintptr_t start, uintptr_t bytes, uintptr_t writable)
{
    return system_call(sys_mprotect, start, bytes, writable ? 3 : 1, 0) == 0;
}

void nnkiln_entry(void)
{
    enum { sigsegv = 11, siginfo = 4 };
    static const uintptr_t action[6] = {(uintptr_t)on_fault, siginfo};
    static const uintptr_t functions[] = {(uintptr_t)reserve, (uintptr_t)permit, 0};
    system_call(sys_sigaction, sigsegv, (uintptr_t)action, 0, 8);
    nnkiln_report(nnkiln_started, (uintptr_t)&nnkiln_exports, functions, sizeof functions);
    nnkiln_serve();
}
