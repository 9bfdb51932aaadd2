"""`type=hard`: hand the whole model to TI's own compiler, which alone can program TI's NPU."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from nnkiln.backend.partition import survey
from nnkiln.export.tvmc.request import Request
from nnkiln.ir import Graph, Tensor
from nnkiln.report.terminal import spans
from nnkiln.support.errors import CheckError, InputError
from nnkiln.support.programs import run_program
from nnkiln.support.progress import announce

CALLER = "NNKILN_CALLS_TVMC"
"""Set for TI's compiler. If that name leads back to us, we see it and say `OURSELVES`."""
OURSELVES = "this tvmc is nnkiln itself"

_GUIDE = "https://software-dl.ti.com/mctools/nnc/mcu/users_guide/"
_SHOWN_LINES = 20
_OBJECT_FOLDER = ("--obj_directory", "-fr")


def candidates(request: Request) -> list[str]:
    """`--ti-tvmc`, or else each `tvmc` on the PATH."""
    if request.ti_tvmc:
        if found := shutil.which(request.ti_tvmc):
            return [found]
        raise InputError(f"--ti-tvmc names {request.ti_tvmc}, which is not a program")
    on_path = (shutil.which("tvmc", path=folder) for folder in os.get_exec_path() if folder)
    if programs := list(dict.fromkeys(filter(None, on_path))):
        return programs
    raise _missing()


def _missing(*details: str) -> InputError:
    return InputError(
        "type=hard needs TI's own compiler for its NPU, which is not installed",
        *details,
        f"Install ti_mcu_nnc as {_GUIDE} says, and put its tvmc on the PATH or give --ti-tvmc.",
        "A ti-npu target is hard unless it says type=soft, which runs the model on the CPU.",
        "--allow-cpu-fallback does too, and keeps the NPU's calls in the header.",
    )


def predict(graph: Graph) -> Iterator[str]:
    """Which layers TI's published limits leave on the CPU."""
    partition = survey(graph, "ti-npu")
    assert partition
    left = defaultdict(list)
    for layer, refusal in sorted(partition.refusals.items()):
        left[refusal].append(layer)
    for refusal, layers in left.items():
        remedy = f" Remedy: {refusal.remedy}." if refusal.remedy else ""
        which = f"layer{'s' * (len(layers) > 1)} {spans(layers)}"
        yield f"by TI's published limits, {which} would miss the NPU: {refusal.reason}.{remedy}"


def hand_over(request: Request, programs: Sequence[str]) -> dict[str, bytes]:
    """Give the library, the header and the C. They are made apart from any earlier output."""
    for program in programs:
        announce(f"Compiling {request.model.name} with {program}")
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            if _run([program, "compile", *_arguments(request, folder)]):
                return _results(request, program, folder)
    raise _missing(f"{programs[0]} is nnkiln itself.")


def _arguments(request: Request, folder: Path) -> list[str]:
    """TI's options name the output's folder for headers and objects, so ours stands in for it."""
    flags, given = [f"-I{folder}"], iter(request.cflags)
    for flag in given:
        if flag in _OBJECT_FOLDER:
            next(given, None)
        flags.append(f"--obj_directory={folder}" if flag.startswith(_OBJECT_FOLDER) else flag)
    return [
        *request.passed_on,
        f"--cross-compiler={request.cross_compiler}",
        f"--cross-compiler-options={subprocess.list2cmdline(flags)}",
        f"--output={folder / request.library.name}",
        str(request.model.absolute()),
    ]


def _run(command: Sequence[str]) -> bool:
    """False if the program turns out to be us."""
    failure = f"TI's compiler, {command[0]}, failed"
    done = run_program(command, failure, {CALLER: "1"})
    if done.returncode and OURSELVES not in done.stdout:
        # It is written in Python, which gives the cause last.
        last = [line[:200] for line in done.stdout.splitlines()[-_SHOWN_LINES:]]
        raise InputError(failure, *(last or [f"It exited with status {done.returncode}."]))
    return not done.returncode


def _results(request: Request, program: str, folder: Path) -> dict[str, bytes]:
    needed = [folder / request.library.name, folder / f"{request.prefix}.h"]
    for path in needed:
        if not (path.is_file() and path.stat().st_size):
            raise InputError(
                f"TI's compiler, {program}, reported no error but wrote no {path.name}"
            )
    paths = dict.fromkeys([*needed, *sorted(folder.glob("*.[ch]"))])
    return {path.name: path.read_bytes() for path in paths}


def check_header(header: str, graph: Graph, request: Request) -> Iterator[str]:
    """Hold the tensors that TI's header lists against the model's, and give any warnings."""
    listing = re.search(r"Inputs:(.*?)Outputs:(.*?)\*/", header, re.DOTALL)
    if not listing:
        yield "TI's header does not list its tensors, so they were not checked against the model"
        return
    sides = (
        ("input", graph.inputs, listing[1], request.skip_normalize),
        ("output", graph.outputs, listing[2], request.output_int),
    )
    for role, tensors, text, integers in sides:
        listed = re.findall(r"Tensor\[\(([\d,\s]*)\),\s*(\w+)\]", text)
        if len(listed) != len(tensors):
            raise _mismatch(f"It has {len(listed)} {role}s, and the model has {len(tensors)}.")
        for index, (tensor, (lengths, kind)) in enumerate(zip(tensors, listed, strict=True)):
            shape = tuple(map(int, re.findall(r"\d+", lengths)))
            if shape != tensor.shape or kind not in (kinds := _kinds(tensor, integers)):
                raise _mismatch(
                    f"Its {role} {index} is {shape} of {kind}, and should be {tensor.shape} of"
                    f" {' or '.join(kinds)}."
                )
    if not re.search(rf"#define {request.prefix.upper()}_TI_NPU\b", header):
        yield "TI's compiler put no layer on the NPU"


def _kinds(tensor: Tensor, integers: bool) -> tuple[str, ...]:
    return ("int8", "uint8") if integers and tensor.dtype.kind == "f" else (tensor.dtype.name,)


def _mismatch(how: str) -> CheckError:
    return CheckError(
        "the header that TI's compiler wrote does not match the model",
        how,
        "Nothing was saved, since an application would pass buffers of the wrong size.",
    )
