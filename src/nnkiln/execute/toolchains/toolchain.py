"""A C compiler set up for one target."""

from __future__ import annotations

import platform
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata, resources
from pathlib import Path
from typing import Literal, get_args

from nnkiln.execute.toolchains.cache import cached
from nnkiln.execute.toolchains.commands import ZIG, run_tool
from nnkiln.execute.toolchains.vendors import VENDOR_COMPILERS, VendorCompiler
from nnkiln.support.errors import InputError
from nnkiln.support.options import FloatAbi
from nnkiln.support.progress import announce
from nnkiln.support.words import split_words
from nnkiln.targets import Target

Family = Literal["zig", "gcc", "clang"]

_UNOPTIMIZED = ("-O0", "-Og")
GCC_NAMES = {
    "thumb": ("arm", "arm-none-eabi-gcc"),
    "arm": ("arm", "arm-linux-gnueabihf-gcc"),
    "riscv32": ("riscv", "riscv64-unknown-elf-gcc"),
    "aarch64": ("aarch64", "aarch64-linux-gnu-gcc"),
    "hexagon": ("hexagon", "hexagon-clang"),
    "xtensa": ("xtensa", "xtensa-lx106-elf-gcc"),
    "x86_64": ("x86_64", "x86_64-linux-gnu-gcc"),
}
"""How the name of a suitable GCC's machine starts, and one such compiler."""
_ZIG_SYSTEMS = {"Linux": "linux-musl", "Darwin": "macos", "Windows": "windows-gnu"}


@dataclass(frozen=True)
class Toolchain:
    target: Target
    family: Family
    command: tuple[str, ...]
    version: str
    float_abi: FloatAbi | None
    """None for a native target."""
    cflags: tuple[str, ...]
    """The user's options. They come last, so they override ours."""
    vendor: VendorCompiler | None = None
    """What builds a library instead, for a core that no open compiler builds for."""

    @property
    def flags(self) -> tuple[str, ...]:
        """Every option that compiles the model."""
        ours = ["-O2", "-ffunction-sections", "-fdata-sections", *self._machine(self.family)]
        if self.family == "zig":
            ours += ["-g0", "-fno-sanitize=all", "-fno-stack-protector", "-fomit-frame-pointer"]
        if self.target.bare_metal:
            ours += ["-fno-unwind-tables", "-fno-asynchronous-unwind-tables"]
        return (*ours, *self.cflags)

    @property
    def optimization(self) -> str:
        return [flag for flag in self.flags if flag.startswith("-O")][-1]

    @property
    def optimized(self) -> bool:
        return self.optimization not in _UNOPTIMIZED

    @property
    def description(self) -> str:
        abi = f", {self.float_abi} float ABI" if self.float_abi else ""
        return f"{self.version}, {self.optimization}{abi}"

    def compile(self, files: Mapping[str, str]) -> list[Path]:
        """Compile each `.c` among `files`, with the others beside it."""
        headers = {name: text for name, text in files.items() if not name.endswith(".c")}
        return [self._object(name, files[name], headers) for name in files if name not in headers]

    def link_program(self, objects: Sequence[Path], options: Sequence[str] = ()) -> Path:
        """Link a program for this machine, or for QEMU to run as one."""
        name = "model.exe" if platform.system() == "Windows" else "model"
        return self._link(name, [*self.command, *self.flags, *map(str, objects), *options])

    def link_shared(self, files: Mapping[str, str]) -> Path:
        """Compile and link a library that this process can load."""
        relocatable = replace(self, cflags=("-fPIC", "-fvisibility=hidden", *self.cflags))
        objects = map(str, relocatable.compile(files))
        name = "model.dll" if platform.system() == "Windows" else "model.so"
        return self._link(name, [*self.command, *self.flags, "-shared", *objects])

    def link_image(self, objects: Sequence[Path], script: str) -> Path:
        """Link a bare-metal image that has no start-up code."""
        if self.family == "gcc" and self.target.arm:
            command = [*self.command, *self.flags, "-nostartfiles"]
        else:
            objects = self._as_machine_code(objects)
            # Other compilers need not come with a linker or run-time library, and zig has both.
            # Without -g, zig strips the symbols. It crashes building its library for Helium
            # under softfp, which is the same ABI as soft.
            linker = replace(self, float_abi="soft") if self.float_abi == "softfp" else self
            command = [*ZIG, "cc", "-O2", "-g", *linker._machine("zig"), "-Wl,-e,nnkiln_entry"]
        return self._link("model.elf", [*command, "-Wl,--gc-sections", *map(str, objects)], script)

    def _as_machine_code(self, objects: Sequence[Path]) -> Sequence[Path]:
        """Only GCC can read what its -flto writes."""
        if self.family != "gcc" or not any(flag.startswith("-flto") for flag in self.cflags):
            return objects
        merging = ["-r", "-nostdlib", "-flinker-output=nolto-rel", *map(str, objects)]
        return [self._link("merged.o", [*self.command, *self.flags, *merging])]

    def _machine(self, family: Family) -> list[str]:
        target, soft = self.target, self.float_abi == "soft"
        arm, zig = target.arm, target.zig
        if family == "zig":
            cpu = f"-mcpu={zig.cpu}" if soft or not zig.fpu else f"-mcpu={zig.cpu}+{zig.fpu}"
            if arm:
                abi = "eabihf" if self.float_abi == "hard" else "eabi"
                return ["-target", f"thumb-freestanding-{abi}", cpu]
            # For any other system than this one, zig must first build a C library.
            if not target.bare_metal and target.architecture in (None, _this_architecture()):
                return [cpu]
            system = "freestanding" if target.bare_metal else _zig_system()
            environment = "-eabihf" * (target.architecture == "arm")
            return ["-target", f"{target.architecture}-{system}{environment}", cpu]
        triple = []
        if family == "clang" and target.bare_metal:
            eabi = target.architecture in ("thumb", "arm")
            name = "arm-none-eabi" if eabi else f"{target.architecture}-none-elf"
            triple = [f"--target={name}", "-ffreestanding"]
        elif target.bare_metal and not arm:
            # Such a GCC may have no C library, or be set up for Linux programs.
            triple = ["-ffreestanding", "-fno-pie", "-fno-stack-protector"]
        if not arm:
            return [*triple, *target.flags]
        unit = [] if soft or not arm.fpu else [f"-mfpu={arm.fpu}"]
        return [*triple, "-mthumb", f"-mcpu={arm.cpu}", f"-mfloat-abi={self.float_abi}", *unit]

    def _object(self, name: str, text: str, headers: Mapping[str, str]) -> Path:
        own = () if self.family == "gcc" else self.target.clang_flags
        command = [*self.command, *own, *self.flags, "-c"]
        if lean := self.family == "zig" and "<immintrin.h>" in text:
            header = resources.files(__package__).joinpath("lean", "immintrin.h")
            width = "64" if "_mm512" in text else "32"
            chosen = f"#define NNKILN_VECTOR_BYTES {width}\n" * ("_VEC_BYTES" in text)
            headers = {**headers, "immintrin.h": chosen + header.read_text("utf-8")}

        def make(output: Path) -> None:
            announce(f"Building {name} with {self.version}")
            folder = output.parent
            for file, content in {name: text, **headers}.items():
                (folder / file).write_text(content, "utf-8", newline="\n")
            failure = f"{self.version} could not compile {name}"
            search = [f"-I{folder}"] if lean else []
            rules = ["-MD", "-MF", str(output.with_suffix(".d"))]
            run_tool([*command, *search, *rules, folder / name, "-o", output], failure, folder)

        return cached([self._identity, text, headers], f"{name[:-2]}.o", make, command)

    def _link(self, name: str, command: list[str], script: str | None = None) -> Path:
        def make(output: Path) -> None:
            slow = " (slow the first time for each target)" if command[0] == ZIG[0] else ""
            announce(f"Linking{slow}")
            layout: list[str | Path] = []
            if script:
                output.with_suffix(".ld").write_text(script, "utf-8")
                layout = ["-T", output.with_suffix(".ld")]
            failure = f"{self.version} could not link the model"
            run_tool([*command, *layout, "-o", output], failure, output.parent)

        return cached([self._identity, script], name, make, command)

    @property
    def _identity(self) -> tuple[str, ...]:
        return (self.version, platform.system(), platform.machine())


def find_toolchain(
    target: Target,
    cc: str | None = None,
    float_abi: FloatAbi | None = None,
    cflags: str | Sequence[str] = (),
) -> Toolchain:
    """Set up zig, or the GCC or Clang that `cc` names, for `target`."""
    flags = split_words(cflags, "--cflags") if isinstance(cflags, str) else tuple(cflags)
    abi = _float_abi(target, float_abi, flags)
    if name := target.vendor_compiler:
        # The flags are the vendor's alone once `cc` names its compiler.
        theirs = cc is not None and name in Path(cc).name.lower()
        local = _find(target, None, abi, ()) if theirs else _find(target, cc, abi, flags)
        return replace(local, vendor=VENDOR_COMPILERS[name](name, cc, flags))
    return _find(target, cc, abi, flags)


def _find(
    target: Target, cc: str | None, abi: FloatAbi | None, flags: tuple[str, ...]
) -> Toolchain:
    if target.gcc and cc in (None, "zig"):
        cc = target.gcc
        if not shutil.which(cc):  # Only running needs it, and that says so.
            return Toolchain(target, "gcc", (cc,), cc, abi, flags)
    if cc is None or cc == "zig":
        version = f"zig {metadata.version('ziglang')}"
        return Toolchain(target, "zig", (*ZIG, "cc"), version, abi, flags)
    words = (cc,) if shutil.which(cc) else split_words(cc, "--cc")
    program = shutil.which(words[0]) if words else None
    if program is None:
        raise InputError(
            f"cannot find the C compiler {cc!r}",
            "Give --cc its full path, or leave --cc out to build with the bundled zig.",
        )
    command = (program, *words[1:])
    family, version, machine = _identify(command)
    prefix, suitable = GCC_NAMES.get(target.architecture or "", ("", ""))
    if family == "gcc" and not machine.startswith(prefix):
        raise InputError(
            f"{cc} builds for {machine}, not for {target.name}",
            f"Use --cc {suitable}, or leave --cc out to build with the bundled zig.",
        )
    if (arm := target.arm) and arm.older and not _knows(command, family, arm.cpu):
        target = replace(target, arm=replace(arm, cpu=arm.older))
    return Toolchain(target, family, command, version, abi, flags)


@cache
def _knows(command: tuple[str, ...], family: Family, cpu: str) -> bool:
    triple = ["--target=arm-none-eabi"] if family == "clang" else []
    try:
        run_tool([*command, *triple, f"-mcpu={cpu}", "-E", "-x", "c", "-"], "")
    except InputError:
        return False
    return True


def toolchain_for(target: Target, chosen: Toolchain) -> Toolchain:
    """The user's compiler and flags are for one target. Zig builds for any other."""
    return chosen if target.name == chosen.target.name else find_toolchain(target)


def _this_architecture() -> str:
    return platform.machine().lower().replace("amd64", "x86_64").replace("arm64", "aarch64")


def _zig_system() -> str:
    return _ZIG_SYSTEMS.get(platform.system(), "native")


def _float_abi(target: Target, chosen: FloatAbi | None, flags: Sequence[str]) -> FloatAbi | None:
    if not target.arm:
        if chosen:
            raise InputError(f"--float-abi is for Arm cores, and does not apply to {target.name}")
        return None
    prefix = "-mfloat-abi="
    asked = {flag.removeprefix(prefix) for flag in flags if flag.startswith(prefix)}
    asked |= {chosen} if chosen else set()
    choices: tuple[FloatAbi, ...] = get_args(FloatAbi) if target.zig.fpu else ("soft",)
    for abi in choices:
        if asked <= {abi}:
            return abi
    raise InputError(
        f"cannot build with the float ABI {' and '.join(sorted(asked))}",
        f"Choose one of {', '.join(choices)}."
        if target.zig.fpu
        else f"The {target.name} has no floating-point unit, so it takes only soft.",
    )


@cache
def _identify(command: tuple[str, ...]) -> tuple[Family, str, str]:
    """Give a compiler's family, its name and version, and the machine that it builds for."""
    failure = f"{Path(command[0]).name} does not answer as GCC or Clang would"
    banner = run_tool([*command, "--version"], failure).partition("\n")[0]
    machine = run_tool([*command, "-dumpmachine"], failure).strip()
    version = run_tool([*command, "-dumpversion"], failure).strip()
    if "clang" in banner.lower():
        return "clang", f"clang {version}", machine
    version = run_tool([*command, "-dumpfullversion", "-dumpversion"], failure).strip()
    return "gcc", f"{machine}-gcc {version}", machine
