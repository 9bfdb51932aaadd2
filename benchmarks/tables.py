"""Where the models are, and tables in the form that the docs hold."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

import platformdirs

GCC = "arm-none-eabi-gcc"
DOWNLOADS = platformdirs.user_cache_path("nnkiln", appauthor=False) / "corpus"


def corpus_folder() -> Path:
    beside = Path(__file__).resolve().parents[2] / "shared" / "corpus"
    return Path(os.environ.get("NNKILN_CORPUS") or (beside if beside.is_dir() else DOWNLOADS))


def models_folder() -> Path:
    folder = corpus_folder() / "models"
    if not folder.is_dir():
        sys.exit("The benchmarks need the corpus. Run: python -m benchmarks.download")
    return folder


def print_table(heads: list[str], rows: Iterable[Iterable[object]]) -> None:
    print(f"| {' | '.join(heads)} |\n| --- |{' ---: |' * (len(heads) - 1)}")
    for row in rows:
        cells = (f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
    print()
