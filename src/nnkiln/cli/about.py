"""The commands that describe nnkiln and this machine."""

import platform
import shutil
from collections.abc import Callable
from functools import partial
from importlib import metadata
from typing import TYPE_CHECKING

import nnkiln
from nnkiln.cli.output import Json, present, working
from nnkiln.support.errors import CheckError, NnkilnError
from nnkiln.support.extras import EXTRAS, install_command
from nnkiln.targets import all_targets, find_target

if TYPE_CHECKING:
    from nnkiln.report.documents import Document

_PACKAGES = ("numpy", "ai-edge-litert", "onnx", "ziglang", "unicorn", "capstone", "pyelftools")
_OPTIONAL_COMPILERS = {
    "arm-none-eabi-gcc": "cortex-m4",
    "gcc": "host",
    "clang": "host",
    "xtensa-lx106-elf-gcc": "hifi4",
}


def targets(as_json: Json = False) -> None:
    """List the targets, and how far each one's code is proved."""
    from nnkiln.report.documents import document
    from nnkiln.report.terminal import say, table
    from nnkiln.targets.npus import all_npus

    keys = ("name", "kernels", "proof", "description")
    listed = [{key: getattr(target, key) for key in keys} for target in all_targets()]
    npus = [{"name": n.name, "proof": n.proof, "description": n.description} for n in all_npus()]

    def show(_: "Document") -> None:
        rows = ([each[key] or "portable" for key in keys] for each in listed)
        table(("Target", "Kernels", "Proof", "Description"), rows, "<<<<")
        say()
        table(("NPU, for --npu", "Proof", "Description"), ([*n.values()] for n in npus), "<<<")
        say()
        say("`verify` runs executed targets on this machine, and emulated ones on Unicorn or QEMU.")
        say("A stand-in takes the place of a vendor's library or core, which has not been run.")
        if any(each["proof"] == "compiled only" for each in listed):
            say("This machine lacks the instructions of those that are compiled only.")
        say("Nothing has been run on a microcontroller itself.")

    present(document(targets=listed, npus=npus), as_json, show)


def doctor(as_json: Json = False) -> None:
    """Check that this machine can build and run models."""
    from nnkiln.execute.devices.qemu import INSTALLING
    from nnkiln.execute.toolchains import cache_folder
    from nnkiln.report.documents import document

    with working():
        checks = [_check(package, partial(metadata.version, package)) for package in _PACKAGES]
        checks += [_check(target, partial(_try_target, target)) for target in ("host", "cortex-m4")]
        checks += [
            _check(program, partial(_find_emulator, program), required=False)
            for program in sorted({each.qemu.program for each in all_targets() if each.qemu})
        ]
        checks += [
            _check(extra.package, partial(_find_extra, name), required=False)
            for name, extra in EXTRAS.items()
        ]
        checks += [
            _check(name, partial(_find_compiler, name), required=False)
            for name in _OPTIONAL_COMPILERS
        ]
    failed = [check for check in checks if check["required"] and not check["ok"]]
    result = document(
        python=platform.python_version(),
        system=f"{platform.system()} {platform.machine()}",
        cache=str(cache_folder()),
        ok=not failed,
        checks=checks,
        installing_qemu=INSTALLING,
    )
    present(result, as_json, _show_checks)
    if failed:
        summary = f"these checks failed: {', '.join(check['name'] for check in failed)}"
        raise CheckError(summary, *failed[0]["detail"].splitlines())


def _check(name: str, attempt: Callable[[], str], required: bool = True) -> "Document":
    try:
        detail, ok = attempt(), True
    except NnkilnError as error:
        detail, ok = str(error), False
    except (ImportError, OSError) as error:
        detail, ok = f"{error}\nInstall nnkiln again with pip, in a fresh environment.", False
    return {"name": name, "ok": ok, "required": required, "detail": detail}


def _try_target(target: str) -> str:
    from nnkiln.apps.demo import model_path

    result = nnkiln.compile(nnkiln.load(model_path()), target).verify(count=1)
    if result.failure:
        raise result.failure
    return "built the demo model and verified it"


def _find_emulator(program: str) -> str:
    from nnkiln.execute.devices.qemu import locate
    from nnkiln.execute.toolchains.commands import run_tool

    users = [
        each.name
        for each in all_targets()
        if each.qemu and each.qemu.program == program and each.name != "host"
    ]
    needed = any(find_target(name).proof not in ("executed", "compiled only") for name in users)
    if not (path := locate(program)):
        use = f"running {', '.join(users)} needs it" if needed else "this machine has no need of it"
        raise CheckError(f"not found; {use}")
    version = run_tool([path, "--version"], f"{path} does not start").partition(" (")[0]
    return f"{version.splitlines()[0]}, for {', '.join(users)}"


def _find_extra(name: str) -> str:
    package, use = EXTRAS[name]
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        raise CheckError(f"not found; for {use}: {install_command(name)}") from None


def _find_compiler(name: str) -> str:
    from nnkiln.execute.toolchains import find_toolchain

    if not shutil.which(name):
        users = ", ".join(each.name for each in all_targets() if each.gcc == name)
        use = f"running {users} needs it" if users else "only --cc would use it"
        raise CheckError(f"not found; {use}")
    return find_toolchain(find_target(_OPTIONAL_COMPILERS[name]), name).version


def _show_checks(result: "Document") -> None:
    from nnkiln.report.terminal import say, table

    say(f"nnkiln {nnkiln.__version__}, Python {result['python']}, {result['system']}", "bold")
    say(f"Builds are cached in {result['cache']}; it is safe to delete.")
    say()
    rows = (
        (
            check["name"],
            "ok" if check["ok"] else "FAILED" if check["required"] else "optional",
            check["detail"].partition("\n")[0],
        )
        for check in result["checks"]
    )
    table(("Check", "Result", "Detail"), rows, "<<<")
    say()
    say("`compile` never needs QEMU. To run the targets that do, install version 7.2 or newer:")
    for system, command in result["installing_qemu"].items():
        say(f"  {system:8}{command}")
