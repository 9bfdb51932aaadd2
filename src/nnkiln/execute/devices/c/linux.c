/* What the ports for qemu-user share, where there is no C library. It follows monitor.c. */
enum service { sys_read, sys_write, sys_exit, sys_mmap, sys_mprotect, sys_sigaltstack, sys_sigaction };

/* The port defines this. An mmap maps no file. */
static intptr_t system_call(enum service service, uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d);

static void transfer(enum service service, uintptr_t stream, uintptr_t start, size_t bytes)
{
    while (bytes) {
        const intptr_t done = system_call(service, stream, start, bytes, 0);
        if (done <= 0) system_call(sys_exit, 0, 0, 0, 0);
        start += (uintptr_t)done;
        bytes -= (size_t)done;
    }
}

static void nnkiln_receive(void *start, size_t bytes)
{
    transfer(sys_read, 0, (uintptr_t)start, bytes);
}

static void nnkiln_send(const void *start, size_t bytes)
{
    transfer(sys_write, 1, (uintptr_t)start, bytes);
}

static void nnkiln_end_turn(void) {}

static uintptr_t reserve_with(uintptr_t bytes, uintptr_t private_and_anonymous)
{
    const uintptr_t start = (uintptr_t)system_call(sys_mmap, 0, bytes, 0, private_and_anonymous);
    return start > (uintptr_t)-4096 ? 0 : start;
}

void nnkiln_call_host(void)
{
    const void *const words = (const void *)(uintptr_t)nnkiln_host_words;
    nnkiln_report(nnkiln_called_host, 0, words, sizeof nnkiln_host_words);
    nnkiln_serve();
}

/* The faulty call is abandoned, and the monitor carries on from here. */
static void on_fault(int number, const uintptr_t *information)
{
    (void)number;
    nnkiln_report(nnkiln_trapped, information[3], NULL, 0);
    nnkiln_serve();
}
