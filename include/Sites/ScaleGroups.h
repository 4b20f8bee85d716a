// Which values of a tensor share a scale.

#ifndef RP_SITES_SCALEGROUPS_H
#define RP_SITES_SCALEGROUPS_H

#include "rp/Dialect/RP/Building.h"
#include "rp/Formats/Format.h"

namespace rp {

/// How many values share a scale along each dimension, if the value is rounded
/// to `format` for this use. `axis` overrides the block axis that the use
/// implies.
Dims groupExtents(const Format &format, OpOperand &use,
                  std::optional<int64_t> axis = std::nullopt);

} // namespace rp

#endif // RP_SITES_SCALEGROUPS_H
