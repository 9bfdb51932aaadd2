"""The convolution tile: up to three pixels of a panel, times two output channels at a time."""

from __future__ import annotations

from nnkiln.backend.kernels.assembly.assembler import Register
from nnkiln.backend.kernels.assembly.routine import Routine
from nnkiln.backend.kernels.assembly.thumb import Thumb
from nnkiln.backend.kernels.isa.arm_dsp.weights import (
    COMPACT_GROUP,
    MOST_SLOTS_UNCARRIED,
    WIDEST,
    PackedWeights,
)

_HIGH_NIBBLES = "#0xf0f0f0f0"
MAIN_GROUPS = 12
"""Keeps the loop over channels under 1 KB, the instruction cache of many Cortex-M4 parts."""


def tile_routine(
    weights: PackedWeights, pixels: int, most_groups: int, tabled: bool, widens: bool = False
) -> Routine:
    """`most_groups` bounds the unrolling, and so the code that a flash cache must hold.

    With `tabled`, the routine also takes a pointer to the middle of an output table. With
    `widens`, it reads one pixel of int8 in place of a panel, and widens that for every pair.
    """
    return _Tile(weights, pixels, tabled, widens).routine(most_groups)


class _Tile:
    def __init__(self, packed: PackedWeights, pixels: int, tabled: bool, widens: bool) -> None:
        self.widens, self.slot_bytes = widens, 2 if widens else 4 * pixels
        self.packed, self.pixels, self.tabled = packed, pixels, tabled
        crowded = (packed.centred and pixels == WIDEST) or (packed.long and pixels > 1)
        roomy = pixels == 1 and not packed.small_code and not packed.long
        self.group = 1 if crowded else 4 if roomy else COMPACT_GROUP
        """Slots for each load of weights."""
        output = f"{packed.element.c_type} *output"
        parameters = ["const void *panel", "const uint32_t *weights", output]
        asm = self.asm = Thumb(*parameters, *["const int8_t *table"] * tabled)
        self.panel, self.weights, self.output = asm.arguments[:3]
        # Later arguments wait on the stack while their registers hold weights.
        self.words = [asm.alias(f"word{n}", name) for n, name in enumerate(asm.arguments[2:])]
        words = self.group + packed.centred
        self.words += [asm.register(f"word{n}") for n in range(len(self.words), words)]
        self.inputs = asm.registers("input", 3 if pixels == 3 else 2 if crowded else 4)
        self.limit = asm.register("limit")
        self.even, self.odd = asm.registers("even", pixels), asm.registers("odd", pixels)
        self.highs = {
            total: asm.register(f"{total}_high") for total in self.even + self.odd if packed.long
        }
        """The upper words of 64-bit sums."""
        self.centring = [asm.alias("centring", self.words[-1])] if packed.centred else []
        self.spare = self.words + self.inputs
        self.end = asm.alias("end", self.inputs[0])

        fields = ["panel", "output", *["table"] * tabled, "end", "limit"]
        fields += ["stride"] * packed.small_code + [
            f"constant{n}" for n in range(4 * packed.uniform)
        ]
        fields += [f"carry{pixel}" for pixel in range(pixels * packed.carried)]
        self.frame = {name: 4 * index for index, name in enumerate(fields)}

    def routine(self, most_groups: int) -> Routine:
        asm, packed = self.asm, self.packed
        head, unroll, rounds = self._shape(most_groups * (2 if self.group == 1 else 1))
        self._enter((head + unroll * rounds) * self.slot_bytes)
        with asm.loop((packed.channels + 1) // 2) as next_pair:
            self._load_biases()
            if packed.carried:
                self._start_carrying()
            self._head(head)
            if packed.carried:
                self._carrying_loop(head, unroll, rounds)
            elif rounds:
                self._loop(unroll, rounds)
            self._requantize()
            self._store(next_pair)
        size = (
            ""
            if packed.small_code
            else f", {2 * packed.slots} inputs and {packed.channels} channels"
        )
        layout = (
            "A weight halfword holds even + 256 * odd: the raw word gives a mixed sum and its low "
            "bytes the even sum, which is then taken out of the mixed one."
            if packed.mixed
            else "A weight word holds four 4-bit weights of each channel."
            if packed.nibbles
            else "A weight word holds two bytes of each channel."
        )
        return asm.finish(
            "tile",
            f"Multiply the panel by two channels at a time: {self.pixels} pixels{size}. {layout}",
        )

    def _shape(self, most_groups: int) -> tuple[int, int, int]:
        """Slots before the loop, slots in it, and its rounds. The first slot takes the biases."""
        slots, group = self.packed.slots, self.group
        if self.packed.small_code:
            return 0, group, slots // group
        if slots <= most_groups * group and not self.packed.carried:
            return slots, 0, 0
        shapes = [
            (slots - (slots - 1) // unroll * unroll, unroll, (slots - 1) // unroll)
            for unroll in range(group, most_groups * group, group)
        ]
        short = (shape for shape in shapes if shape[0] + shape[1] <= most_groups * group)
        return min(short, key=lambda shape: (shape[2], shape[0] + shape[1]))

    def _enter(self, panel_bytes: int) -> None:
        asm, packed = self.asm, self.packed
        asm.frame(4 * len(self.frame))
        if packed.small_code:
            channels, slots, stride = self.inputs[:3]
            asm.load_words(self.weights, [channels, slots, stride])
            asm.access("str", stride, "sp", self.frame["stride"])
            asm.add(self.end, self.output, channels)
            asm.set(self.limit, 4 * self.pixels)
            asm.mla(self.limit, self.limit, slots, self.panel)
        else:
            even_count = packed.channels + packed.channels % 2
            asm.offset(self.end, even_count * packed.element.nbytes, self.output)
            asm.offset(self.limit, panel_bytes, self.panel)
        asm.store_words("sp", [*self._pointers, self.limit], move=False)
        if packed.uniform:
            place, *constants = self.spare[:5]
            asm.load_words(self.weights, constants)
            asm.offset(place, self.frame["constant0"], "sp")
            asm.store_words(place, constants, move=False)

    @property
    def _pointers(self) -> list[Register]:
        """What the frame starts with."""
        return [self.panel, *self.asm.arguments[2:], self.end]

    def _load_biases(self) -> None:
        if not self.packed.long:
            self.asm.load_words(self.weights, [*self.centring, self.even[0], self.odd[0]])
            return
        for sums in (self.even, self.odd):
            self.asm.ldrd(sums[0], self.highs[sums[0]], f"[{self.weights}]", 8)

    def _head(self, slots: int) -> None:
        # SMLALD has no separate addend, so 64-bit sums all start as copies of the bias.
        from_bias = slots > 0 and not self.packed.fixed_up and not self.packed.long
        for sums in () if from_bias else (self.even, self.odd):
            for register in sums[1:]:
                self.asm.mov(register, sums[0])
                if self.packed.long:
                    self.asm.mov(self.highs[register], self.highs[sums[0]])
        if self.packed.fixed_up:
            self._mend()
        if slots:
            groups, first = divmod(slots - 1, self.group)
            self._multiply(first + 1, from_bias)
            if groups:
                with self.asm.unrolled(groups):
                    self._multiply(self.group)

    def _mend(self) -> None:
        asm, value = self.asm, self.inputs[0]
        entry, spot = map(asm.alias, ("entry", "spot"), self.words)
        asm.comment("Each listed weight is one less than stored: take its input off once.")
        with asm.tested_loop() as again:
            asm.set(spot, 4 * self.pixels)
            asm.smlatb(spot, entry, spot, self.panel)
            asm.emit("and", entry, entry, 2)
            asm.add(spot, entry)
            for pixel, odd in enumerate(self.odd):
                asm.access("ldrsh", value, spot, 4 * pixel)
                asm.sub(odd, odd, value, "lsl #8")
        asm.load_words(self.weights, [entry])
        asm.cmp(entry, 0)
        asm.bge(again)

    def _loop(self, unroll: int, rounds: float) -> None:
        asm = self.asm
        with asm.loop(rounds) as more:
            with asm.unrolled(unroll // self.group):
                self._multiply(self.group)
            if not self.packed.mixed:
                asm.access("ldr", self.limit, "sp", self.frame["limit"])
            asm.cmp(self.panel, self.limit)
            asm.bne(more)

    def _start_carrying(self) -> None:
        for pixel in range(self.pixels):
            self.asm.access("str", self.odd[0], "sp", self.frame[f"carry{pixel}"])
        self.asm.mov(self.odd[0], self.even[0])

    def _carrying_loop(self, head: int, unroll: int, rounds: int) -> None:
        asm, round_bytes = self.asm, self.slot_bytes * unroll
        most = (MOST_SLOTS_UNCARRIED - head) // unroll
        stretches = -(-rounds // most)
        carries = [asm.alias(f"carry{n}", self.inputs[n]) for n in range(self.pixels)]
        asm.offset(self.limit, (rounds - (stretches - 1) * most) * round_bytes, self.panel)
        with asm.loop(stretches) as further:
            self._loop(unroll, rounds / stretches)
            asm.comment("Move the odd channel's part of each mixed sum to the stack.")
            asm.offset(self.words[0], self.frame["carry0"], "sp")
            asm.load_words(self.words[0], carries, move=False)
            for carry, even, odd in zip(carries, self.even, self.odd, strict=True):
                asm.sub(odd, odd, even)
                asm.add(carry, carry, odd, "asr #8")
                asm.mov(odd, even)
            asm.store_words(self.words[0], carries, move=False)
            asm.offset(self.limit, most * round_bytes)
            asm.access("ldr", self.words[0], "sp", self.frame["limit"])
            asm.cmp(self.panel, self.words[0])
            asm.bne(further)
        for carry, odd in zip(carries, self.odd, strict=True):
            asm.mov(odd, carry)

    def _multiply(self, slots: int, from_bias: bool = False) -> None:
        asm, pixels = self.asm, self.pixels
        widen = "sxtab16" if self.centring else "sxtb16"
        self._load_weights(self.words[:slots])
        at_once = len(self.inputs) // pixels
        for slot, word in enumerate(self.words[:slots]):
            if self.widens and slot % 2 == 0:
                even, odd = self.inputs[slot : slot + 2]
                asm.stream("ldr", odd, self.panel, 4)
                asm.sxtb16(even, odd)
                asm.sxtb16(odd, odd, "ror #8")
            elif not self.widens and slot % at_once == 0:
                asm.load_words(self.panel, self.inputs[: min(at_once, slots - slot) * pixels])
            inputs = self.inputs[slot % at_once * pixels :][:pixels]
            odd_weights = word
            if not self.packed.mixed:
                odd_weights = asm.alias("odd_word", self.limit)
                asm.emit(widen, odd_weights, *self.centring, word, "ror #8")
            self._products(self.odd, inputs, odd_weights, from_bias and slot == 0)
            asm.emit(widen, word, *self.centring, word)
            self._products(self.even, inputs, word, from_bias and slot == 0)

    def _load_weights(self, words: list[Register]) -> None:
        if not self.packed.nibbles:
            self.asm.load_words(self.weights, words)
            return
        self.asm.load_words(self.weights, words[::2])
        for first, second in zip(words[::2], words[1::2], strict=True):
            self.asm.lsl(second, first, 4)
            for word in (first, second):
                self.asm.emit("and", word, word, _HIGH_NIBBLES)

    def _products(
        self, sums: list[Register], inputs: list[Register], word: Register, from_bias: bool
    ) -> None:
        # The bias is in the first pixel's sum, which is therefore the last to be updated.
        for total, pair in reversed(list(zip(sums, inputs, strict=True))):
            if self.packed.long:
                self.asm.smlald(total, self.highs[total], pair, word)
            else:
                self.asm.smlad(total, pair, word, sums[0] if from_bias else total)

    def _requantize(self) -> None:
        asm, (first, second) = self.asm, self.packed.lanes
        if self.packed.mixed and not self.packed.carried:
            for even, odd in zip(self.even, self.odd, strict=True):
                asm.sub(odd, odd, even)
        together = not self.packed.uniform and first.width + second.width <= len(self.spare)
        constants = [
            [
                asm.alias(f"{parity}_{name}", register)
                for name, register in zip(lane.names, self.spare[start:], strict=False)
            ]
            for parity, lane, start in (("even", first, 0), ("odd", second, first.width * together))
        ]
        if together:
            asm.load_words(self.weights, constants[0] + constants[1])
        for index, (lane, sums) in enumerate(((first, self.even), (second, self.odd))):
            if self.packed.uniform:
                asm.ldrd(*constants[index], f"[sp, #{self.frame[f'constant{2 * index}']}]")
            elif not together:
                asm.load_words(self.weights, constants[index])
            if not self.packed.long:
                lane.emit(asm, sums, constants[index])
                continue
            for total in sums:
                lane.emit_long(asm, total, self.highs[total], constants[index])

    def _store(self, next_pair: str) -> None:
        asm, packed = self.asm, self.packed
        write, nbytes = packed.element.store, packed.element.nbytes
        asm.load_words("sp", self._pointers, move=False)
        for value in self.even + self.odd if self.tabled else ():
            asm.ldrb(value, f"[{asm.arguments[3]}, {value}]")
        if packed.small_code and self.pixels > 1:
            stride, place = map(asm.alias, ("stride", "place"), self.inputs[1:])
            asm.access("ldr", stride, "sp", self.frame["stride"])

        def store(sums: list[Register], back: int, first: int) -> None:
            if packed.small_code and self.pixels > 1:
                asm.offset(place, -back, self.output)
            for pixel in range(first, self.pixels):
                if packed.small_code and pixel:
                    asm.emit(write, sums[pixel], f"[{place}, {stride}, lsl #{pixel - 1}]")
                else:
                    asm.access(write, sums[pixel], self.output, pixel * packed.pixel_stride - back)

        asm.stream(write, self.even[0], self.output, 2 * nbytes)
        store(self.even, back=2 * nbytes, first=1)
        asm.cmp(self.output, self.end)
        if packed.channels % 2:
            asm.leave("eq")
        store(self.odd, back=nbytes, first=0)
        asm.access("str", self.output, "sp", self.frame["output"])
        asm.bne(next_pair)
