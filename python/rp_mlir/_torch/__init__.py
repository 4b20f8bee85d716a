"""The PyTorch front end: `capture` records a call, `graphs` splits it into passes, and `lowering` writes each."""
