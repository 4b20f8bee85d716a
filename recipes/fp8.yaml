# Follows torchao's Float8DynamicActivationFloat8WeightConfig with PerRow, which is compressed-tensors' FP8_DYNAMIC:
# E4M3, with a scale for each output channel and for each token.
# Attention, embeddings, norms, biases, a vocabulary head and a mixture's routers are left alone.
version: 1
rules:
  - {at: weights, round: f8E4M3FN+scale=row}
  - {at: activations, round: f8E4M3FN+scale=row}
  - {at: "head, routers, in:lm_head", round: none, optional: true}
