# Follows compressed-tensors' W4A16, which is torchao's IntxWeightOnlyConfig for int4 and PerGroup(128):
# symmetric int4 weights, with a scale for each 128 inputs, rounded to nearest (no GPTQ or AWQ).
# Activations, embeddings, norms, biases, a vocabulary head and a mixture's routers are left alone.
version: 1
rules:
  - {at: weights, round: int4+scale=128+top=7.5}
  - {at: "head, routers, in:lm_head", round: none, optional: true}
