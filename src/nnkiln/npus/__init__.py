"""One folder for each family of NPUs: its limits, its vendor's compiler, its kernel, its simulator.

Nothing else imports this package. Each stage asks an `Npu` for its `Accelerator`.
"""
