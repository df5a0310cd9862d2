"""What a run predicts: which task the data implies, and each example's target. It loads no model."""
