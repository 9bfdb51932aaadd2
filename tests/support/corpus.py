"""Real models and samples, which are kept outside the repository."""

import pytest

from benchmarks.tables import corpus_folder

CORPUS = corpus_folder()


def corpus_path(relative):
    """Locate a file such as "models/mlperf/ad01_int8.tflite", or skip the test."""
    path = CORPUS / relative
    if not path.exists():
        pytest.skip(f"needs {relative} from the corpus: see CONTRIBUTING.md")
    return path
