/* Under -Os, Clang saves and restores r16 to r27 by calling these, which zig's library lacks.
 * Each entry falls through to the next. A pair of registers lies 8 bytes below the one before. */
#define ENTRY(verb, high, ending) \
    ".global __" verb "_r16_through_r" #high ending "\n__" verb "_r16_through_r" #high ending ":\n"
#define SAVE(ending, high, low, below) \
    ENTRY("save", high, ending) "memd(r30 + #-" #below ") = r" #high ":" #low "\n"
#define RESTORE(ending, high, low, below) \
    ENTRY("restore", high, ending) "r" #high ":" #low " = memd(r30 + #-" #below ")\n"
#define PAIRS(X, ending) \
    X(ending, 27, 26, 48) X(ending, 25, 24, 40) X(ending, 23, 22, 32) \
    X(ending, 21, 20, 24) X(ending, 19, 18, 16) X(ending, 17, 16, 8)

__asm__(".text\n .p2align 4\n"
        PAIRS(SAVE, "") "jumpr r31\n"
        PAIRS(RESTORE, "_and_deallocframe") "dealloc_return\n"
        PAIRS(RESTORE, "_and_deallocframe_before_tailcall") "{ deallocframe; jumpr r31 }\n");
