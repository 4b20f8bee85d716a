"""The PyTorch front end.

`capture` records the ATen ops of one call. `aot` splits them into a forward and a backward graph, and `lowering` emits
rp ops for each graph. `jit` and `whole_model` drive those steps. `private` has all that is not public in PyTorch.
"""
