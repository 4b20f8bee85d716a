"""The PyTorch side of `rp.fit`: it readies a copy of the model, and gives it the weights that the compiler fits."""
