/* Unicorn reaches into the core, so it needs only two addresses to watch. */
void nnkiln_entry(void);
void nnkiln_call_host(void);

/* Never run: the linker wants an entry point, and calls from outside return here. */
void nnkiln_entry(void)
{
    __builtin_trap();
}

__attribute__((noinline)) void nnkiln_call_host(void)
{
    __asm__ volatile("" : : : "memory");
}
