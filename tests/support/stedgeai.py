"""A stand-in for ST's `stedgeai generate`, from its documentation and from files that it wrote.

It compiles nothing. It refuses any argument or pool that ST's examples would not have, and writes
files of the right names and forms. `STAND_IN` in the environment is JSON that changes what it does:
`software` lists the operators, or [operator, channels], that it would leave to the CPU; `fault` is
one of those below; `log` is a file that gets a line of JSON for each run.
"""

import argparse
import json
import os
import sys
from itertools import pairwise
from pathlib import Path

from ai_edge_litert import schema_py_generated as schema

ONNX_NAMES = {"CONV_2D": "Conv", "DEPTHWISE_CONV_2D": "Conv", "LOGISTIC": "Sigmoid", "MUL": "Mul"}
OPERATORS = {
    number: name for name, number in vars(schema.BuiltinOperator).items() if name.isupper()
}
MAGNITUDES = {"BYTES": 1, "KBYTES": 1 << 10, "MBYTES": 1 << 20}
PROPERTIES = {"rights", "throughput", "latency", "byteWidth", "freqRatio"}
OPTIONAL = {"read_power", "write_power", "cacheable", "constants_preferred"}


def arguments():
    parser = argparse.ArgumentParser("stedgeai", allow_abbrev=False)
    parser.add_argument("command", choices=["generate"])
    parser.add_argument("--target", choices=["stm32n6"], required=True)
    for name in ("model", "name", "st-neural-art", "output"):
        parser.add_argument(f"--{name}", required=True)
    for side in ("inputs", "outputs"):
        parser.add_argument(f"--no-{side}-allocation", action="store_true", required=True)
        parser.add_argument(f"--{side}-ch-position", choices=["chlast"], required=True)
    return parser.parse_args()


def read_pools(path):
    memory, pools = json.loads(path.read_text())["memory"], {}
    for pool in memory["mempools"]:
        assert PROPERTIES <= pool["prop"].keys() <= PROPERTIES | OPTIONAL
        assert pool["fformat"] == "FORMAT_RAW" and pool["name"] and pool["fname"] not in pools
        start, size = (
            int(pool[k]["value"], 0) * MAGNITUDES[pool[k]["magnitude"]] for k in ("offset", "size")
        )
        pools[pool["fname"]] = (start, start + size, pool["prop"]["rights"])
    assert all(low[1] <= high[0] for low, high in pairwise(sorted(pools.values())))
    return memory["mem_file_prefix"], pools


def summary(model, settings):
    graph, epochs = model.subgraphs[0], []
    buffers = [
        {
            "id": number,
            "shape": tensor.shape.tolist(),
            "size_bytes": int(tensor.shape.prod()),
            "intq": {"scales": q.scale.tolist(), "offsets": q.zeroPoint.tolist()}
            if (q := tensor.quantization) and q.scale is not None
            else None,
        }
        for number, tensor in enumerate(graph.tensors)
    ]
    for layer in graph.operators:
        name = OPERATORS[model.operatorCodes[layer.opcodeIndex].builtinCode]
        traits = (name, [name, int(graph.tensors[layer.inputs[0]].shape[-1])])
        software = any(each in settings.get("software", ()) for each in traits)
        inner = [{"type": ONNX_NAMES.get(name, name.title()), "original_nodes": []}]
        mapping = "NODE_SW" if software else "NODE_EC"
        epochs.append(
            {"mapping": mapping, "outputs": layer.outputs.tolist(), "subgraph_nodes": inner}
        )
    outputs = graph.outputs.tolist()[::-1]  # It need not keep their order.
    if settings.get("fault") == "float output":
        buffers[outputs[0]]["size_bytes"] *= 4
    return {
        "graphs": [{"inputs": graph.inputs.tolist(), "outputs": outputs, "nodes": epochs}],
        "buffers": buffers,
    }


def main():
    given, settings = arguments(), json.loads(os.environ.get("STAND_IN", "{}"))
    chosen, path = given.st_neural_art.split("@")
    profile = json.loads(Path(path).read_text())["Profiles"][chosen]
    assert "--cache-maintenance" in profile["options"].split()
    prefix, pools = read_pools(Path(path).parent / profile["memory_pool"])
    model = schema.ModelT.InitFromPackedBuf(Path(given.model).read_bytes())
    weights = b"".join(each.data.tobytes() for each in model.buffers if each.data is not None)
    (flash,) = (name for name, pool in pools.items() if pool[2] == "ACC_READ")
    if settings.get("fault") == "licence":
        sys.exit("E103(CliRuntimeError): no licence")
    if settings.get("log"):
        with Path(settings["log"]).open("a") as log:
            record = {"name": given.name, "pools": pools, "weights": weights.hex()}
            print(json.dumps(record | {"options": profile["options"]}), file=log)
    out = Path(given.output)
    out.mkdir()
    (out / f"{given.name}.c").write_text(f"/* {Path.cwd()} */\n#error This is for an STM32N6.\n")
    (out / f"{given.name}_ecblobs.h").write_text("/* Commands. */\n")
    for name in pools:
        filled = name == flash or settings.get("fault") == "weights in RAM"
        (out / f"{given.name}_{prefix}.{name}.raw").write_bytes(weights if filled else bytes(8))
    text = "{}" if settings.get("fault") == "summary" else json.dumps(summary(model, settings))
    (out / f"{given.name}_c_info.json").write_text(text)


if __name__ == "__main__":
    main()
