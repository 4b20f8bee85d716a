# Follows compressed-tensors' MXFP4: E2M1, with a power of two as the scale of each 32 values.
# Without +round_scale, the scale is that of the OCP Microscaling Formats specification; +ceil_scale gives RCEIL.
# Attention, embeddings, norms, biases, a vocabulary head and a mixture's routers are left alone.
version: 1
rules:
  - {at: weights, round: mxfp4+round_scale}
  - {at: activations, round: mxfp4+round_scale}
  - {at: "head, routers, in:lm_head", round: none, optional: true}
