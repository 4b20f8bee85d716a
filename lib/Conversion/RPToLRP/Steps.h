// The steps of --rp-to-lrp before and after bufferizing.

#ifndef RP_LIB_CONVERSION_RPTOLRP_STEPS_H
#define RP_LIB_CONVERSION_RPTOLRP_STEPS_H

#include "rp/Dialect/LRP/LRPOps.h"

namespace rp {

/// Turns each dot with its scaling and bias, fused or not, into `rp.gemm_bias`.
void formGemmBias(Operation *function);

/// Makes copies and updates work in place, wherever the old contents are not
/// needed again. Erases each copy of a buffer onto itself.
void shareBuffers(Block &block);

} // namespace rp

#endif // RP_LIB_CONVERSION_RPTOLRP_STEPS_H
