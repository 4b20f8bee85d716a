"""The JAX front end. `tracing` turns a function into StableHLO, and `private` has all that is not public in JAX."""
