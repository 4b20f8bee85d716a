// Tells the ops of `jax.random`'s samplers from the rest.

#ifndef RP_SITES_SAMPLERS_H
#define RP_SITES_SAMPLERS_H

// The functions of `jax.random` make floats from bits, by arithmetic that only
// works unrounded. Once inlined, their ops are known by a mark, so that the
// default sites can round the sample alone.

#include "rp/Dialect/RP/RPOps.h"

namespace rp {

/// Whether `jax.random` has a function of this name, which may end in the
/// numbers that tell its copies apart.
bool isSamplerName(StringRef name);

/// Whether a function has such a name and takes a random key.
bool isSampler(StringRef name, TypeRange arguments);

bool isInSampler(Operation *op);

/// Whether only a sampler's ops compute with `value`.
bool feedsOnlySamplers(Value value);

} // namespace rp

#endif // RP_SITES_SAMPLERS_H
