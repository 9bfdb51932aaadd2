/* The monitor as a process with a C library, on standard input and output. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#include <windows.h>
#else
#include <signal.h>
#include <sys/mman.h>
#endif

static void nnkiln_receive(void *start, size_t bytes)
{
    if (fread(start, 1, bytes, stdin) != bytes) _Exit(0);
}

static void nnkiln_send(const void *start, size_t bytes)
{
    fwrite(start, 1, bytes, stdout);
}

static void nnkiln_end_turn(void)
{
    fflush(stdout);
}

#ifdef _WIN32
static uintptr_t reserve(uintptr_t bytes)
{
    return (uintptr_t)VirtualAlloc(NULL, bytes, MEM_RESERVE, PAGE_NOACCESS);
}

static uintptr_t permit(uintptr_t start, uintptr_t bytes, uintptr_t writable)
{
    /* Windows charges for every committed page, used or not, so the guards stay reserved. */
    DWORD before;
    return VirtualAlloc((void *)start, bytes, MEM_COMMIT, PAGE_READWRITE) &&
           VirtualProtect((void *)start, bytes, writable ? PAGE_READWRITE : PAGE_READONLY, &before);
}

static LONG WINAPI on_fault(EXCEPTION_POINTERS *fault)
{
    const DWORD code = fault->ExceptionRecord->ExceptionCode;
    if (code == EXCEPTION_ACCESS_VIOLATION)
        nnkiln_report(nnkiln_trapped, fault->ExceptionRecord->ExceptionInformation[1], NULL, 0);
    /* Elsewhere, the signal that ends the process names the cause. */
    if (code == EXCEPTION_ILLEGAL_INSTRUCTION) fputs("Illegal instruction.\n", stderr);
    if (code == EXCEPTION_INT_DIVIDE_BY_ZERO) fputs("Division by zero.\n", stderr);
    if (code == EXCEPTION_STACK_OVERFLOW) fputs("Stack overflow.\n", stderr);
    fflush(stderr);
    return EXCEPTION_EXECUTE_HANDLER;
}

static void set_up(void)
{
    _setmode(_fileno(stdin), _O_BINARY);
    _setmode(_fileno(stdout), _O_BINARY);
    SetUnhandledExceptionFilter(on_fault);
}
#else
static uintptr_t reserve(uintptr_t bytes)
{
    void *start = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return start == MAP_FAILED ? 0 : (uintptr_t)start;
}

static uintptr_t permit(uintptr_t start, uintptr_t bytes, uintptr_t writable)
{
    return mprotect((void *)start, bytes, writable ? PROT_READ | PROT_WRITE : PROT_READ) == 0;
}

static void on_fault(int number, siginfo_t *fault, void *state)
{
    (void)state;
    nnkiln_report(nnkiln_trapped, (uintptr_t)fault->si_addr, NULL, 0);
    _Exit(128 + number);
}

static void set_up(void)
{
    static struct sigaction action;
    action.sa_sigaction = on_fault;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGSEGV, &action, NULL);
    sigaction(SIGBUS, &action, NULL);
}
#endif

/* Gives the microseconds of processor time that so many runs take. */
#ifdef __clang__
__attribute__((no_sanitize("function")))
#endif
static uintptr_t time_runs(int (*run)(void *), void *net, uintptr_t runs)
{
    const clock_t start = clock();
    while (runs--) run(net);
    return (uintptr_t)((double)(clock() - start) * 1000000 / CLOCKS_PER_SEC);
}

void nnkiln_call_host(void)
{
    const void *const words = (const void *)(uintptr_t)nnkiln_host_words;
    nnkiln_report(nnkiln_called_host, 0, words, sizeof nnkiln_host_words);
    nnkiln_serve();
}

void nnkiln_entry(void)
{
    const uintptr_t functions[] = {(uintptr_t)reserve, (uintptr_t)permit, (uintptr_t)time_runs};
    nnkiln_report(nnkiln_started, (uintptr_t)&nnkiln_exports, functions, sizeof functions);
    nnkiln_serve();
}

int main(void)
{
    set_up();
    nnkiln_entry();
    return 0;
}
