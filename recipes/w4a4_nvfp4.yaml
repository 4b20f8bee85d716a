# Follows compressed-tensors' NVFP4, once it is calibrated: E2M1, with an E4M3 scale for each 16 values and an f32
# scale for each tensor. Without +global_scale, the scales are torchao's.
# Attention, embeddings, norms, biases, a vocabulary head and a mixture's routers are left alone.
version: 1
rules:
  - {at: weights, round: nvfp4+global_scale}
  - {at: activations, round: nvfp4+global_scale}
  - {at: "head, routers, in:lm_head", round: none, optional: true}
