"""Download the public models and samples that the tests and benchmarks read.

`public_files.toml` lists them. A file that is already there, with the right checksum, is kept.
"""

import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import pooch

from benchmarks.tables import DOWNLOADS

LIST = Path(__file__).with_name("public_files.toml")


def public_files(listing: Path) -> Iterator[tuple[str, str, str]]:
    """Each file's path in the corpus, its address and its SHA-256."""
    table = tomllib.loads(listing.read_text("utf-8"))
    for source in table["source"]:
        start = f"{table['server']}/{source['repository']}/{source['commit']}"
        for file in source["files"]:
            yield file["path"], f"{start}/{quote(file['from'])}", file["sha256"]


def download(listing: Path, folder: Path) -> list[str]:
    """Give a line for each file that failed. The others are downloaded all the same."""
    failures = []
    for path, address, sha256 in public_files(listing):
        try:
            pooch.retrieve(address, f"sha256:{sha256}", Path(path).name, (folder / path).parent)
        except (OSError, ValueError) as error:
            failures.append(f"{path}: {error}")
    return failures


if __name__ == "__main__":
    if failed := download(LIST, DOWNLOADS):
        sys.exit("\n".join([*failed, f"{len(failed)} failed. Run this again to retry those."]))
    print(f"The corpus is in {DOWNLOADS}")
