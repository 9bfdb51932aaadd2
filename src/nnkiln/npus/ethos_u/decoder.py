"""A child process that decodes weight streams, since Vela's decoder exits on a damaged one.

Standard input and output are records: a 32-bit length, then that many bytes.
"""

import sys
from array import array
from importlib import import_module


def main() -> None:
    decode = import_module("ethosu.mlw_codec").decode
    while header := sys.stdin.buffer.read(4):
        stream = bytearray(sys.stdin.buffer.read(int.from_bytes(header, "little")))
        weights = array("h", decode(stream)).tobytes()
        sys.stdout.buffer.write(len(weights).to_bytes(4, "little") + weights)


if __name__ == "__main__":
    main()
