ENTRY(reset)
SECTIONS
{
    .text CODE : { KEEP(*(.vectors)) *(.text .text.* .rodata .rodata.*) }
    .init_array : { constructors = .; KEEP(*(.init_array*)) constructors_end = .; }
    /* QEMU loads these where they run, and its RAM starts as zeros. */
    .data RAM : { *(.data .data.*) }
    .bss : { *(.bss .bss.* COMMON) end = .; }
    /DISCARD/ : { *(.ARM.exidx*) }
}
stack_top = RAM + 0x60000;
