"""The PyTorch front end: `capture` exports a model, `graphs` splits it into forward and backward, `lowering` writes text."""
