/* The monitor as a Linux program for qemu-hexagon. It follows linux.c; hexagon.py is the other end. */
static intptr_t system_call(enum service service, uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d)
{
    static const uint8_t numbers[] = {63, 64, 94, 222, 226, 132, 134};
    const uintptr_t number = numbers[service];
    register uintptr_t r0 __asm__("r0") = a, r1 __asm__("r1") = b, r2 __asm__("r2") = c;
    register uintptr_t r3 __asm__("r3") = d, r4 __asm__("r4") = (uintptr_t)-1, r5 __asm__("r5") = 0;
    register uintptr_t r6 __asm__("r6") = number;
    __asm__ volatile("trap0(#1)"
                     : "+r"(r0) : "r"(r1), "r"(r2), "r"(r3), "r"(r4), "r"(r5), "r"(r6) : "memory");
    return (intptr_t)r0;
}

static uintptr_t reserve(uintptr_t bytes)
{
    return reserve_with(bytes, 0x22);
}

static uintptr_t permit(uintptr_t start, uintptr_t bytes, uintptr_t protection)
{
    return (uintptr_t)system_call(sys_mprotect, start, bytes, protection, 0);
}

struct call {
    uintptr_t arguments[6], function, stack, packets;
};
uintptr_t nnkiln_counted(struct call *call);
void nnkiln_breakpoint(void);
__attribute__((used)) uintptr_t nnkiln_step;

/* nnkiln_counted makes a call on another stack, and counts the packets of the function alone.
 * The two words given as numbers read c20, QEMU's count, into r6 and r7. QEMU brings it up to date
 * at each jump. A step's first packet is replaced by one that sets r28 and jumps to the breakpoint. */
__asm__(".text\n .p2align 4\n .global nnkiln_counted, nnkiln_breakpoint\n"
        "nnkiln_counted:\n"
        "allocframe(#16)\n memd(r29 + #0) = r17:16\n memw(r29 + #8) = r18\n"
        "r16 = r0\n r17 = r29\n r29 = memw(r16 + #28)\n r28 = memw(r16 + #24)\n"
        "r0 = memw(r16 + #0)\n r1 = memw(r16 + #4)\n r2 = memw(r16 + #8)\n"
        "r3 = memw(r16 + #12)\n r4 = memw(r16 + #16)\n r5 = memw(r16 + #20)\n"
        "jump 1f\n"
        "1: .word 0x6a14c006\n { r18 = add(r6, #2); callr r28 }\n .word 0x6a14c007\n"
        "r7 = sub(r7, r18)\n memw(r16 + #32) = r7\n r29 = r17\n"
        "r17:16 = memd(r29 + #0)\n r18 = memw(r29 + #8)\n dealloc_return\n"
        "nnkiln_breakpoint:\n"
        "r6 = ##nnkiln_step\n memw(r6 + #0) = r28\n jump nnkiln_on_step\n");

/* The host mends the step and fills in the call. Afterwards it reads the count. */
__attribute__((used)) uintptr_t nnkiln_on_step(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);
uintptr_t nnkiln_on_step(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e, uintptr_t f)
{
    struct call call = {{a, b, c, d, e, f}, 0, 0, 0};
    uintptr_t result;
    nnkiln_report(nnkiln_started, (uintptr_t)&call, &nnkiln_step, sizeof nnkiln_step);
    nnkiln_serve();
    result = nnkiln_counted(&call);
    nnkiln_report(nnkiln_started, call.packets, NULL, 0);
    nnkiln_serve();
    return result;
}

void nnkiln_entry(void)
{
    enum { sigsegv = 11, siginfo_on_stack_no_defer = 0x48000004 };
    static uint64_t fault_stack[4096];
    static struct call call;
    static const uintptr_t stack[] = {(uintptr_t)fault_stack, 0, sizeof fault_stack};
    static const uintptr_t action[6] = {(uintptr_t)on_fault, siginfo_on_stack_no_defer};
    static const uintptr_t facts[] = {
        (uintptr_t)reserve, (uintptr_t)permit, (uintptr_t)nnkiln_counted,
        (uintptr_t)nnkiln_breakpoint, (uintptr_t)&call,
    };
    system_call(sys_sigaltstack, (uintptr_t)stack, 0, 0, 0);
    system_call(sys_sigaction, sigsegv, (uintptr_t)action, 0, 8);
    nnkiln_report(nnkiln_started, (uintptr_t)&nnkiln_exports, facts, sizeof facts);
    nnkiln_serve();
}
