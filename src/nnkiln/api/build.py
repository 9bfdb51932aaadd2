"""A compiled model: save, run, verify or profile it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from nnkiln.api.model import Model, StrPath
from nnkiln.apps.samples import Data, Numbers, Preprocessing, conform_sample, read_samples
from nnkiln.apps.vision.processing import Processing, Request
from nnkiln.backend import compiler
from nnkiln.backend.codegen.program import Program
from nnkiln.execute.devices import Device, open_device
from nnkiln.execute.devices.agent import DEFAULT_BAUD, SerialBoard
from nnkiln.execute.profile import Profile, profile, summarize
from nnkiln.execute.toolchains import Toolchain
from nnkiln.execute.verify import DEFAULT_TOLERANCE, Verification, verify
from nnkiln.export import PACKAGES, export
from nnkiln.export.conflicts import Case, check_conflicts
from nnkiln.export.exporter import Files, Product
from nnkiln.export.fitting import overflow
from nnkiln.export.layout import Layout, lay_out
from nnkiln.ir.ops.control import custom_nodes
from nnkiln.ir.ops.offloaded import check_executable
from nnkiln.report.documents import Document, build_document
from nnkiln.report.folder import save_build
from nnkiln.report.groups import with_groups
from nnkiln.report.offload import with_partition
from nnkiln.support.declarations import from_keywords
from nnkiln.support.errors import CheckError, InputError
from nnkiln.support.options import Extras, Options, PixelFormat, Resize, TaskKind
from nnkiln.support.progress import announce

_OF_EACH_CORE = ("target", "ram_bytes", "flash_bytes")


@dataclass(frozen=True)
class Build:
    """Generated C, and the C compiler that builds it when something must be linked or run."""

    model: Model
    options: Options
    toolchain: Toolchain = field(repr=False)
    program: Program = field(repr=False)
    _layout: Layout | None = field(default=None, repr=False)
    _processing: Processing = field(default_factory=Processing, repr=False)
    _retarget: Callable[[str], Build] | None = field(default=None, repr=False, compare=False)
    """Compiles the same for another target, unless the user's choices fix the core."""

    @property
    def name(self) -> str:
        return self.program.name

    @property
    def files(self) -> Mapping[str, str]:
        """The C sources and headers, and any linker fragment, by file name."""
        return self._product.files.sources

    @cached_property
    def _product(self) -> Product:
        program = self.program
        binaries = {f"{self.name}_{region.name}.bin": data for region, data in program.external}
        files = Files({**program.files, **self._processing.files}, binaries)
        return export(Product(program, self.options, self.toolchain, self._layout, files))

    def with_processing(
        self,
        *,
        preprocess: PixelFormat | None = None,
        frame_size: tuple[int, int] | str | None = None,
        resize: Resize | None = None,
        mean: Numbers | None = None,
        std: Numbers | None = None,
        postprocess: TaskKind | None = None,
        decoder: str | None = None,
        labels: StrPath | None = None,
    ) -> Build:
        """Give a build with more C: from a camera's frame to the input, and to classes or boxes.

        `frame_size` is the width and the height. The rest is as for `nnkiln detect`.
        """
        asked = Request(preprocess, frame_size, resize, mean, std, postprocess, decoder, labels)
        return replace(self, _processing=asked.write(self.name, self.model.path, self.model.graph))

    def report(self, measured: Profile | None = None) -> Document:
        """Give what `NAME.json` holds, or the same with the figures of a profile."""
        costs = measured or summarize(self.model.graph, self.program)
        target = self.toolchain.target
        report = build_document(self.model.path, target, self.options, self.program, costs)
        report = with_groups(with_partition(report, self.program.partition), self.program)
        layout = self._measured_layout(measured) if measured else self._layout
        report |= {
            "weights_file_bytes": sum(region.size for region, _ in self.program.external),
            "board": layout and layout.document(costs.estimated_cycles),
        } | self._processing.document
        return report | {"toolchain": self.toolchain.description} if measured else report

    def save(self, folder: StrPath, **keywords: Any) -> list[Path]:
        """Write the C and the report, and give their paths.

        The keywords are the options under "Files to write" in `nnkiln compile --help`, such as
        `lib=True`. Only files that an earlier save made under the same name are replaced.
        """
        extras = from_keywords(Extras, keywords)
        self._check(extras)
        if extras.package:
            return self._save_package(Path(folder), extras.package)
        files = export(replace(self._product, extras=extras)).files
        contents = {**files.sources, **files.others}
        return save_build(Path(folder), self.report(), contents, files.editable)

    def _save_package(self, folder: Path, kind: str) -> list[Path]:
        """The report is that of the last core, with a summary of each."""
        package, target = PACKAGES[kind], self.toolchain.target
        package.check_name(self.name)
        builds = [self]
        if self._retarget:
            builds = [self._for_package(each, self._retarget) for each in package.targets]
        elif target.name != "portable" and target.architecture not in package.architectures:
            raise InputError(
                f"--package {kind} cannot hold code for {target.name}",
                f"Leave --target out, or choose from {', '.join(package.targets)}.",
            )
        files = package.write([build._product for build in builds])
        reports = [build.report() for build in builds]
        cores = [{key: report[key] for key in _OF_EACH_CORE} for report in reports]
        report = reports[-1] | {"package": {"kind": kind, "cores": cores}}
        return save_build(folder, report, files.others, files.editable)

    def _for_package(self, target: str, retarget: Callable[[str], Build]) -> Build:
        try:
            return replace(retarget(target), _processing=self._processing)
        except CheckError as error:
            advice = f"That is the package's code for {target}. --target leaves other cores out."
            raise CheckError(error.summary, *error.details, advice) from error

    def open(self, *, port: str | None = None, baud: int = DEFAULT_BAUD) -> Device:
        """Start the code: natively, on the target's emulator, or on the board at a serial port."""
        if port is not None:
            self._check(None, "--port")
            return SerialBoard(
                self.program, self.toolchain, port, baud, bool(self.model.graph.state)
            )
        check_runnable(self)
        return open_device(self.program, self.toolchain)

    def verify(
        self,
        data: Data = (),
        *,
        mean: Numbers | None = None,
        std: Numbers | None = None,
        resize: Resize = "stretch",
        count: int | None = None,
        seed: int = 0,
        tolerance: float = DEFAULT_TOLERANCE,
        port: str | None = None,
        baud: int = DEFAULT_BAUD,
    ) -> Verification:
        """Compare the code with the reference; the result's `passed` says whether they agree.

        It runs `count` random inputs, extreme ones, and `data`: a file, a folder, or samples that
        each have one array for each input, which become `(x - mean) / std`. A model with state
        takes each of the three as a sequence, from its initial state. Unless `cc` was given, the
        build by the target's GCC is checked after zig's, if that GCC is on the PATH.
        """
        check_runnable(self)
        graph = self.model.graph
        samples = read_samples(data, graph, Preprocessing.parse(mean, std, resize))
        return verify(
            graph,
            self.program,
            self.toolchain,
            samples,
            count=count,
            seed=seed,
            tolerance=tolerance,
            board=None if port is None else partial(self.open, port=port, baud=baud),
            gcc_too=self.options.cc is None,
        )

    def profile(
        self, *inputs: ArrayLike, port: str | None = None, baud: int = DEFAULT_BAUD
    ) -> Profile:
        """Measure one run, on these inputs or else on seeded random ones.

        It raises CheckError if the code, as linked, does not fit the board.
        """
        if port is None:
            check_whole(self.model, self.name)
        sample = conform_sample(inputs, self.model.inputs) if inputs else None
        board = None if port is None else self.open(port=port, baud=baud)
        measured = profile(self.model.graph, self.program, self.toolchain, sample, board)
        if (layout := self._measured_layout(measured)) and layout.overflowing:
            raise overflow(layout, self.program, self.options, self.toolchain.description)
        return measured

    def _measured_layout(self, measured: Profile) -> Layout | None:
        """The board's memories, with the linked size of the code in place of its bound."""
        if not (self._layout and measured.flash_measured):
            return self._layout
        return lay_out(self._layout.board, replace(self.program, flash_bytes=measured.flash_bytes))

    def trade_offs(self) -> tuple[compiler.TradeOff, ...]:
        """List plans, fastest first, by their `ram_bytes` and estimated `instructions`."""
        self._check(None, "--trade-offs")
        announce("Comparing plans")
        graph = (self.program.partition or self.model).graph
        return compiler.trade_offs(graph, self.toolchain.target, self.options)

    def _check(self, extras: Extras | None, *flags: str) -> None:
        check_conflicts(Case(self.model.graph, self.toolchain.target, self.options), extras, *flags)


def check_runnable(build: Build) -> None:
    check_whole(build.model, build.name)
    check_executable((build.program.partition or build.model).graph, build.model.path)


def check_whole(model: Model, name: str) -> None:
    for op, node in custom_nodes(model.graph):
        raise InputError(
            f"{model.path} cannot be run without your C for {op.code!r}",
            f"Layer {node.layers[-1]} calls {name}_{op.function}, which only you have.",
            "Check the parts on either side of it with --cut-outputs and --cut-inputs.",
        )
