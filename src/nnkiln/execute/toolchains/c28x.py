"""Build C for this machine, but with the meaning that it has where `int` has 16 bits.

Clang's front end for the MSP430 gives that meaning, with a trap at each signed overflow and each
bad shift. Its unoptimized LLVM code is then compiled for this machine.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from nnkiln.execute.toolchains.cache import cached
from nnkiln.execute.toolchains.commands import ZIG, run_tool
from nnkiln.execute.toolchains.toolchain import Toolchain
from nnkiln.support.progress import announce

_FRONT_END = (
    *("-target", "msp430-freestanding", "-S", "-emit-llvm", "-O1", "-g0", "-fno-sanitize=all"),
    *("-Xclang", "-disable-llvm-passes", "-fno-discard-value-names", "-fno-stack-protector"),
    *("-fsanitize=signed-integer-overflow,shift", "-fsanitize-trap=all"),
    "-Wno-unused-command-line-argument",
    "-Wno-constant-conversion",  # A C28x's size_t has 32 bits.
)
_UNFOLDED = "static inline int32_t nnkiln_far(int32_t value) { return value; }\n"


@dataclass(frozen=True)
class SixteenBits(Toolchain):
    """Only `model`.c has that meaning. Data and the harness are built as they are."""

    model: str = ""

    def compile(self, files: Mapping[str, str]) -> list[Path]:
        source, header = f"{self.model}.c", f"{self.model}.h"
        if source not in files:
            return super().compile(files)
        others = {name: text for name, text in files.items() if name != source}
        others[header] = re.sub(rf"^int (?={self.model}_)", "int16_t ", files[header], flags=re.M)
        texts = {name: _within_reach(files[name]) for name in (header, source)}
        front = [*ZIG, "cc", *_FRONT_END, *self.cflags]
        back = [*ZIG, "cc", *replace(self, cflags=()).flags, "-Wno-override-module", "-w", "-c"]

        def make(output: Path) -> None:
            announce(f"Building {source} with a 16-bit int")
            folder, code = output.parent, output.with_suffix(".ll")
            for name, text in texts.items():
                (folder / name).write_text(text, "utf-8", newline="\n")
            failure = f"{self.version} could not compile {source}"
            # Asked for the list of headers, zig writes no LLVM code.
            for rules in (["-MD", "-MF", str(output.with_suffix(".d"))], []):
                run_tool([*front, *rules, folder / source, "-o", code], failure, folder)
            code.write_text(_for_this_machine(code.read_text("utf-8")), "utf-8")
            run_tool([*back, code, "-o", output], failure, folder)

        model = cached([self._identity, back, texts], f"{self.model}.o", make, front)
        return [model, *super().compile(others)]


def _within_reach(text: str) -> str:
    """The MSP430's addresses have 16 bits, where a C28x's have 22. Hide what would not fit."""
    text = re.sub(r"(extern const \w+ \w+\[)\d+\]", r"\1]", text)
    text = re.sub(r"\bwords\[[^]]*\];", "words[1];", text)
    text = text.replace(" inner = *net;", " inner = {0};")
    text = re.sub(r"(?<=  )const (?=int32_t \w+ =)", "", text)  # Or products are folded, and cut.
    far = re.sub(
        r"(\+=? |_OFFSET +)(\d{5,7})\b(?![.\w])",
        lambda match: f"{match[1]}nnkiln_far({match[2]})" if int(match[2]) >= 2**15 else match[0],
        text,
    )
    return text if far == text else "#include <stdint.h>\n" + _UNFOLDED + far


def _for_this_machine(code: str) -> str:
    """Forget the target, and keep every bit of each index that was cut to its addresses."""
    code = re.sub(r"^target .*\n|\"target-(?:cpu|features)\"=\"[^\"]*\"", "", code, flags=re.M)
    return "\ndefine ".join(map(_whole_indices, code.split("\ndefine ")))


def _whole_indices(function: str) -> str:
    cut = r"(%(?:idxprom|idx\.ext)\d*) = trunc (?:n[su]w )*i32 (\S+) to i16"
    whole = {index: f"i32 {value}" for index, value in re.findall(cut, function)}
    return re.sub(
        r"(getelementptr .*, )i16 (%[\w.]+)",
        lambda match: match[1] + whole[match[2]] if match[2] in whole else match[0],
        function,
    )
