# Follows Transformer Engine's Float8CurrentScaling in the HYBRID format, which is torchao's "tensorwise":
# E4M3 for weights and activations and E5M2 for their gradients, with a scale for each tensor.
# Attention, a vocabulary head, routers, the master weights, the optimizer and its constants are left alone.
version: 1
rules:
  - {at: weights, round: f8E4M3FN+scale=tensor}
  - {at: activations, round: f8E4M3FN+scale=tensor}
  - {at: activations & gradients, round: f8E5M2+scale=tensor, optional: true}
  - {at: "head, routers, in:lm_head", round: none, optional: true}
