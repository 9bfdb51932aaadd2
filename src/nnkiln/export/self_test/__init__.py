"""`NAME_self_test`: a run on a known input, checked against the reference interpreter's answer."""

from nnkiln.export.exporter import Files, Product
from nnkiln.export.layout import npu_of
from nnkiln.export.self_test.answer import known_answer


def write(product: Product, joined: bool | None = None) -> Files:
    """`joined` says whether the context is that of several stages, if not as in the program."""
    program = product.program
    stimuli, answers = known_answer(program.graph, npu_of(program) is not None)
    joined = bool(program.groups) if joined is None else joined
    context = {"stimuli": stimuli, "answers": answers, "joined": joined}
    return Files(product.render_named(__name__, "self_test.c", **context))
