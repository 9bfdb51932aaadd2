"""What would make a model fit, least harmful first, each with its command and its figure."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from nnkiln.backend.codegen.program import Program
from nnkiln.export.layout import lay_out, npu_of
from nnkiln.support.errors import FitError, NnkilnError
from nnkiln.support.options import Options
from nnkiln.support.sizes import format_size
from nnkiln.targets.boards import all_boards, carries

_MOST_BOARDS = 3
_FEWEST_BITS = 2.5
"""For a weight, on average, with which a model is still of use."""


@dataclass(frozen=True)
class Misfit:
    model: str
    """Its file's name."""
    error: FitError
    options: Options
    smallest: Program
    """The plan with least of what is short."""
    attempt: Callable[[Options], Program]
    """Fits the model with other options, or raises."""

    def remedies(self) -> list[str]:
        """The error itself names any smaller plan."""
        found = [*self._edges(), *self._bits(), *self._external(), *self._boards()]
        return found or ["Part of the model may fit: see --cut-outputs."]

    def _edges(self) -> Iterator[str]:
        if self.error.memory != "ram":
            return
        program, options = self.smallest, self.options
        wide_in, wide_out = (
            any(tensor.dtype.kind == "f" for tensor in side)
            for side in (program.inputs, program.outputs)
        )
        trials = {}
        if wide_in or wide_out:
            flags = " ".join(["--input-type int8"] * wide_in + ["--output-type int8"] * wide_out)
            trials[flags] = replace(
                options,
                input_type="int8" if wide_in else options.input_type,
                output_type="int8" if wide_out else options.output_type,
            )
        if not options.user_inputs and self.error.short <= sum(t.nbytes for t in program.inputs):
            trials["--user-inputs, which leaves the inputs in a memory of yours,"] = replace(
                options, user_inputs=True
            )
        for flags, changed in trials.items():
            with suppress(NnkilnError):
                ram = format_size(self.attempt(changed).ram_bytes)
                yield f"With {flags} it fits, in {ram} of RAM."

    def _bits(self) -> Iterator[str]:
        program, options = self.smallest, self.options
        floats = sum(task.step.macs for task in program.tasks if task.step.output.dtype.kind == "f")
        real = 2 * floats > sum(task.step.macs for task in program.tasks)
        command = f"nnkiln quantize {self.model} --data SAMPLES"
        if self.error.memory == "ram":
            if real:
                arena = format_size(program.arena_bytes // 4)
                yield f"`{command}` would make its arena about {arena}."
            return
        weights = program.constant_bytes // (4 if real else 1)
        bits = 8 * (program.constant_bytes - self.error.short) / max(weights, 1)
        room = program.flash_bytes - self.error.short
        where = (
            f"--board {options.board}"
            if options.board
            else f"--flash-budget {room} --target {program.target.name}"
        )
        if bits >= _FEWEST_BITS:
            yield f"`{command} {where}` would keep about {min(bits, 8):.1f} bits a weight."

    def _external(self) -> Iterator[str]:
        program = self.smallest
        if self.error.memory == "flash" and self.error.short < program.constant_bytes:
            moved, left = program.constant_bytes, program.flash_bytes - program.constant_bytes
            yield (
                f"--weights-file would move {format_size(moved)} to external flash, and leave about"
                f" {format_size(left)}."
                + " Add that flash to the board file."
                * bool(self.options.board)
            )

    def _boards(self) -> Iterator[str]:
        """Real ones with the same core, the smallest first."""
        program, npu, kind = self.smallest, npu_of(self.smallest), self.error.memory
        sizes = {
            board.name: sum(bank.size for bank in board.banks if bank.kind == kind)
            for board in all_boards()
            if board.target == program.target.name and board.name != self.options.board
            if not board.qemu and (npu is None or carries(board, npu))
            if not lay_out(board, program).overflowing
        }
        if names := sorted(sizes, key=lambda name: sizes[name])[:_MOST_BOARDS]:
            listed = (f"{name} ({format_size(sizes[name])})" for name in names)
            yield f"It fits with --board {' or '.join(listed)}."
