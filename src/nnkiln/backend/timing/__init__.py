"""The timing model: what Thumb instructions cost in a pipeline, and what flash adds."""
