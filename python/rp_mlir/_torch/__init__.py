"""The PyTorch front end: `capture` exports a model, `graphs` splits it into passes, and `lowering` writes each."""
