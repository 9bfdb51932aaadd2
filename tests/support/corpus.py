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


def need_labelled_sets():
    """Skip a test whose samples the benchmarks read. The download does not have them."""
    for each in ("cifar10/labels.txt", "coco/images", "imagenet/images", "kws/labels.txt", "mnist"):
        corpus_path(f"samples/{each}")
