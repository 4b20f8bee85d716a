# Follows the DeepSeek-V3 Technical Report (section 3.3), which is compressed-tensors' FP8_BLOCK:
# E4M3, with a scale for each 128x128 tile of a weight and for each 128 channels of a token.
# Attention, embeddings, norms, biases, a vocabulary head and a mixture's routers are left alone.
version: 1
rules:
  - {at: weights, round: f8E4M3FN+scale=128x128}
  - {at: activations, round: f8E4M3FN+scale=128}
  - {at: "head, routers, in:lm_head", round: none, optional: true}
