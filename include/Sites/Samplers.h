// Identifies the ops that belong to `jax.random`'s samplers.

#ifndef RP_SITES_SAMPLERS_H
#define RP_SITES_SAMPLERS_H

// The functions of `jax.random` make floats from bits, with arithmetic that
// only works unrounded. When they are inlined, their ops get a mark, so that
// the default sites round only the final sample.

#include "rp/Dialect/RP/RPOps.h"

namespace rp {

/// Whether `jax.random` has a sampler of this name. A numeric suffix, which
/// distinguishes copies of a function, is ignored.
bool isSamplerName(StringRef name);

/// Whether a function has a sampler's name and takes a random key.
bool isSampler(StringRef name, TypeRange arguments);

bool isInSampler(Operation *op);

/// Whether only a sampler's ops compute with `value`.
bool feedsOnlySamplers(Value value);

} // namespace rp

#endif // RP_SITES_SAMPLERS_H
