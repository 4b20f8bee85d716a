# Follows torchao's Int8DynamicActivationInt8WeightConfig, which is compressed-tensors' W8A8:
# symmetric int8, with a scale for each output channel and for each token.
# Attention, embeddings, norms, biases, a vocabulary head and a mixture's routers are left alone.
version: 1
rules:
  - {at: weights, round: int8+scale=row+top=127.5}
  - {at: activations, round: int8+scale=row+top=127.5}
  - {at: "head, routers, in:lm_head", round: none, optional: true}
