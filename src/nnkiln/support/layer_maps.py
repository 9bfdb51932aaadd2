"""The text that assigns layers to groups."""

import re

from nnkiln.support.errors import InputError

_TIDL_PAIR = r"\{\s*(\d+)\s*,\s*(\d+)\s*\}"
_SPAN = r"(\d+)\s*(?:(-)\s*(\d*))?\s*[=:]\s*(\d+)"


def parse_layer_map(text: str, layers: int = 0) -> dict[int, int]:
    """Read `5-9=2,10-=3`, where an open span ends with `layers`, or TIDL's `{ {5,2}, {6,2} }`."""
    if re.fullmatch(rf"\s*\{{\s*({_TIDL_PAIR}\s*,?\s*)*\}}\s*", text):
        pairs = [(int(layer), int(group)) for layer, group in re.findall(_TIDL_PAIR, text)]
    else:
        pairs = []
        for item in text.split(","):
            if not (match := re.fullmatch(_SPAN, item.strip())):
                raise InputError(
                    f"cannot read {item.strip()!r} as layers and their group",
                    "Write them as 5-9=2,10-=3, or as TIDL does: { {5,2}, {6,2} }",
                )
            first, last = int(match[1]), int(match[3] or (layers - 1 if match[2] else match[1]))
            # One layer past the end is enough for `divide` to name.
            span = range(first, min(last, layers) + 1) if first < last else [first, last]
            pairs += [(layer, int(match[4])) for layer in span]
    found = dict(pairs)
    for layer, group in pairs:
        if found[layer] != group:
            raise InputError(f"layer {layer} is put in both group {group} and {found[layer]}")
    return found
