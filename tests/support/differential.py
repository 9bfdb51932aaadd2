"""Build one model with each compiler at each level, and hold every build against the oracle."""

from dataclasses import replace

import nnkiln
from nnkiln.execute.toolchains import find_toolchain
from nnkiln.execute.toolchains.gcc import gcc_on_path
from nnkiln.targets import find_target
from tests.support.compiled import assert_close_enough, load_built
from tests.support.draws import Draws
from tests.support.oracles import tflite_micro
from tests.support.typed_layers import TypedBuilder

LEVELS = ("-O0", "-O1", "-O2", "-O3", "-Os", "-O2 -flto")
_STRICT = "-Wall -Wextra -Werror"


class OddDraws(Draws):
    """Small layers: images of one row or column, and kernels larger than their input."""

    def window(self, dilations=(1, 1, 2, 3)):
        kernel = self.pick((3, 3), (self.between(1, 9), self.between(1, 5)), (self.pick(4, 8), 1))
        dilation = (self.pick(*dilations), self.pick(*dilations))
        stride = (self.pick(1, 1, 2, 3), self.pick(1, 1, 2))
        size = [self.pick(1, 1, 2, self.between(1, 9)), self.pick(1, 2, 4, self.between(1, 9))]
        return {"kernel": kernel, "stride": stride, "dilation": dilation, "padding": "same"}, size

    def floats(self):
        window, size = self.window()
        typed = TypedBuilder()
        vars(typed).update(vars(self.builder))  # It adds to the same graph.
        x = typed.image((1, *size, self.between(1, 9)), "float32")
        if self.pick(True, False):
            return typed.depthwise(x, **window)
        return typed.conv(x, self.between(1, 9), activation="relu", **window)

    def widened(self):
        """One loop then walks two parts of the arena at different strides."""
        b = self.builder
        x = b.input((1, self.between(2, 40), self.pick(1, 4, 16)))
        return b.dequantize(self.pick(x, b.transpose(x, (0, 2, 1)), b.concat([x, x], 1)))

    def chain(self):
        x = self.builder.input((1, self.pick(1, 3, 11), self.pick(1, 2, 7), self.between(1, 8)))
        return self.layer(self.layer(x))

    def model(self):
        others = ("pool", "add", "mean", "softmax", "conversion", "movement", "floats", "widened")
        kinds = ("convolution", "depthwise", "chain", self.pick(*others), self.pick(*others))
        return [getattr(self, kind)() for kind in kinds]


def compilers(target):
    """What builds for it here: the bundled Clang, and the target's GCC."""
    found = find_target(target)
    return [found.gcc] if found.gcc else ["zig", *filter(None, [gcc_on_path(found)])]


def at_level(build, cc, level):
    """zig takes -O1 and -O3 for -O2, unless they go straight to Clang."""
    flags = f"-Xclang {level}" if cc == "zig" and level in ("-O1", "-O3") else level
    target = build.toolchain.target
    strict = "" if target.word_bytes > 1 else _STRICT
    if target.library:  # Its stand-in takes every argument as an integer.
        strict += " -Wno-lto-type-mismatch"
    return replace(build, toolchain=find_toolchain(target, cc, None, f"{flags} {strict}"))


def assert_builds_agree(target, seed, builds, **options):
    """The device fails any run that strays from its memory, or passes the stated stack."""
    draws = OddDraws(seed)
    builder, outputs = draws.builder, draws.model()
    optimize = draws.pick("speed", "speed", "ram", "flash")
    build = nnkiln.compile(load_built(builder, *outputs), target, optimize=optimize, **options)
    samples = [builder.random_inputs(), builder.random_inputs()]
    expected = [tflite_micro(builder.tflite(*outputs), sample) for sample in samples]
    for cc, level in builds:
        with at_level(build, cc, level).open() as device:
            for sample, wanted in zip(samples, expected, strict=True):
                assert_close_enough(device.run(*sample), wanted)
                device.reset()  # Now the other end of each buffer is guarded.
