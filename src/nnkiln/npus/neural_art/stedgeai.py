"""Compile a subgraph for the Neural-ART with the user's own copy of ST Edge AI Core."""

from __future__ import annotations

import json
import os
import tempfile
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from nnkiln.backend.partition import MissingCompilerError
from nnkiln.backend.partition.outcome import Conversion, Part, Refusal
from nnkiln.backend.partition.subgraphs import extract
from nnkiln.ir import Graph, Node, Tensor
from nnkiln.ir.ops.offloaded import Artifacts
from nnkiln.npus.exchange import CompilerError, Exchange, cannot_write, find_program, run_compiler
from nnkiln.npus.neural_art.job import NeuralArt
from nnkiln.npus.neural_art.pools import FILE_PREFIX, FLASH, pool_file
from nnkiln.npus.neural_art.summary import Edge, SoftwareEpoch, Summary, read_summary
from nnkiln.npus.rules import rules_of
from nnkiln.support.errors import InputError
from nnkiln.support.options import Options, Pool
from nnkiln.targets.boards import all_boards, carries
from nnkiln.targets.npus import Npu

_TOOL = "stedgeai"
_PROFILE = (
    "-O3 --all-buffers-info --mvei --cache-maintenance --Oalt-sched --native-float"
    " --enable-virtual-mem-pools --Omax-ca-pipe 4 --Ocache-opt --Os --enable-epoch-controller"
)
"""The options of ST's examples."""
_INTERFACE = (
    *("--no-inputs-allocation", "--no-outputs-allocation"),
    *("--inputs-ch-position", "chlast", "--outputs-ch-position", "chlast"),
)
"""A job's inputs and outputs lie in our arena, in TFLite's order."""

Files = Mapping[str, bytes]


class StEdgeAi:
    """Layers that it would run in software are taken back, since our kernels can fuse and plan."""

    def __init__(self, npu: Npu, options: Options) -> None:
        home = os.environ.get("STEDGEAI_CORE_DIR")
        program = find_program(_TOOL, folders=Path(home, "Utilities").glob("*") if home else ())
        if program is None:
            raise MissingCompilerError(
                f"ST's {_TOOL} is not on your PATH, or under STEDGEAI_CORE_DIR",
                "It is in ST Edge AI Core, with its Neural-ART part, at https://www.st.com.",
                f"Without it, `nnkiln inspect --npu {npu.name}` predicts what it would offload.",
            )
        if options.board is None:
            boards = " or ".join(board.name for board in all_boards() if carries(board, npu))
            raise InputError(
                f"--npu {npu.name} needs --board, since ST's compiler writes addresses into its C",
                f"Give {boards}, or your own board file.",
            )
        self._npu, self._options, self._program = npu, options, program
        self._names: dict[tuple[Node, ...], str] = {}

    def refuses(self, node: Node) -> Refusal | None:
        return rules_of(self._npu).refuses(node) or cannot_write(node)

    def convert(self, subgraph: Graph) -> Conversion:
        name = self._name(subgraph)
        files, summary = self._generate(subgraph, name)
        if summary.software:
            return Conversion((), self._in_software(subgraph, name, summary.software))
        self._names[subgraph.nodes] = name
        inputs = _in_order(subgraph.inputs, summary.inputs, "input")
        outputs = _in_order(subgraph.outputs, summary.outputs, "output")
        job = NeuralArt(
            npu=self._npu.name,
            declared=tuple(tensor.shape for tensor in outputs),
            work=sum(node.op.macs(node) for node in subgraph.nodes),
            artifacts=_artifacts(name, files, self._pools(name)[-1].address),
            layers=replace(subgraph, inputs=inputs, outputs=outputs),
        )
        layers = tuple(sorted({layer for node in subgraph.nodes for layer in node.layers}))
        return Conversion((Part(True, subgraph.nodes, (Node(job, inputs, outputs, layers),)),), {})

    def _name(self, subgraph: Graph) -> str:
        """After its first layer, so that it is the same each time that the model is fitted."""
        name = f"{self._options.name.lower()}_npu{min(subgraph.nodes[0].layers, default=0)}"
        inside = set(subgraph.nodes)
        while any(n == name and inside.isdisjoint(nodes) for nodes, n in self._names.items()):
            name += "b"
        return name

    def _pools(self, name: str) -> list[Pool]:
        """The RAM that all jobs share, and last the flash that is this one's."""
        pools = self._options.npu_pools
        flash = [pool for pool in pools if not pool.writable and pool.owner in (name, None)]
        return [*(pool for pool in pools if pool.writable), *flash[:1]]

    def _generate(self, subgraph: Graph, name: str) -> tuple[Files, Summary]:
        pools = json.dumps(pool_file(self._pools(name)), indent=2)
        profile = " ".join([_PROFILE, *self._options.npu_flags])
        files = _run(self._program, Exchange(subgraph).write(), name, pools, profile)
        try:
            return files, read_summary(files[f"{name}_c_info.json"])
        except (KeyError, ValueError) as error:
            raise CompilerError(
                f"{_TOOL} wrote no {name}_c_info.json that nnkiln can read",
                f"{error}.",
                "nnkiln knows the form of ST Edge AI Core 2 and 3.",
            ) from None

    def _in_software(
        self, subgraph: Graph, name: str, epochs: Sequence[SoftwareEpoch]
    ) -> dict[Node, Refusal]:
        """ST renames layers. One that its operator and size do not single out is bisected for."""
        suspects = [(epoch, _suspects(subgraph, epoch)) for epoch in epochs]
        found = {nodes[0]: epoch for epoch, nodes in suspects if len(nodes) == 1}
        if not found:
            epoch, nodes = min(suspects, key=lambda pair: len(pair[1]))

            def shows(node: Node) -> bool:
                start = extract(subgraph, subgraph.nodes[: subgraph.nodes.index(node) + 1])
                again = self._generate(start, name)[1].software
                return any(each.operator == epoch.operator for each in again)

            found = {nodes[bisect_left(nodes, True, hi=len(nodes) - 1, key=shows)]: epoch}
        return {
            node: Refusal(f"{_TOOL} would run it in software, as {epoch.operator}")
            for node, epoch in found.items()
        }


@lru_cache(maxsize=8)
def _run(program: str, model: bytes, name: str, pools: str, options: str) -> Files:
    """Give what it writes, by name. Its paths are relative, since it copies them into its C."""
    profiles = {"nnkiln": {"memory_pool": "./pools.mpool", "options": options}}
    with tempfile.TemporaryDirectory(prefix="nnkiln-") as temporary:
        folder = Path(temporary)
        (folder / f"{name}.tflite").write_bytes(model)
        (folder / "pools.mpool").write_text(pools, "utf-8")
        (folder / "profile.json").write_text(
            json.dumps({"Globals": {}, "Profiles": profiles}), "utf-8"
        )
        command = [program, "generate", "--model", f"{name}.tflite", "--name", name]
        command += ["--target", "stm32n6", "--st-neural-art", "nnkiln@profile.json", *_INTERFACE]
        run_compiler(_TOOL, [*command, "--output", "out"], folder / "out" / f"{name}.c", folder)
        written = (path for path in (folder / "out").iterdir() if path.is_file())
        files = {path.name: path.read_bytes() for path in written}
        for source in (each for each in files if each.endswith((".c", ".h"))):
            files[source] = files[source].replace(os.fsencode(folder), b".")
        return files


def _suspects(subgraph: Graph, epoch: SoftwareEpoch) -> list[Node]:
    nodes = list(subgraph.nodes)
    nodes = [n for n in nodes if epoch.operator.upper() in n.op.name.replace("_", "")] or nodes
    return [n for n in nodes if any(tensor.size in epoch.sizes for tensor in n.outputs)] or nodes


def _in_order(tensors: Sequence[Tensor], edges: Sequence[Edge], kind: str) -> tuple[Tensor, ...]:
    """ST may list them in another order. Those that look alike are taken to keep theirs."""
    left, found = list(tensors), []
    for edge in edges:
        for tensor in [each for each in left if edge.suits(each)][:1]:
            found.append(tensor)
            left.remove(tensor)
    if left or len(found) < len(edges):
        raise CompilerError(
            f"{_TOOL} changed the {kind}s of what it was given",
            f"They had {', '.join(f'{each.nbytes:,}' for each in tensors)} bytes, and have"
            f" {', '.join(f'{each.nbytes:,}' for each in edges) or 'none'}, or other scales.",
        )
    return tuple(found)


def _artifacts(name: str, files: Files, address: int) -> Artifacts:
    image = f"{name}_{FILE_PREFIX}.{FLASH}.raw"
    for other, content in files.items():
        if other.endswith(".raw") and other != image and content.strip(b"\0"):
            raise CompilerError(
                f"{_TOOL} put weights in RAM ({other}), where nothing would load them",
                "Give the board's flash more room.",
            )
    kept = (each for each in (f"{name}.c", f"{name}.h", f"{name}_ecblobs.h") if each in files)
    sources = {each: files[each].decode("utf-8", "replace").replace("\r\n", "\n") for each in kept}
    return Artifacts(name, sources, files.get(image, b""), address)
