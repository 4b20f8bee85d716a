// All ops of `rp`, family by family.

#ifndef RP_DIALECT_RP_RPOPS_TD
#define RP_DIALECT_RP_RPOPS_TD

include "rp/Dialect/RP/RPAttributes.td"

include "rp/Dialect/RP/ElementwiseOps.td"
include "rp/Dialect/RP/SpecialOps.td"
include "rp/Dialect/RP/RoundingOps.td"
include "rp/Dialect/RP/QuantizationOps.td"
include "rp/Dialect/RP/ShapeOps.td"
include "rp/Dialect/RP/ContractionOps.td"
include "rp/Dialect/RP/ReductionOps.td"
include "rp/Dialect/RP/AttentionOps.td"
include "rp/Dialect/RP/CollectiveOps.td"
include "rp/Dialect/RP/ControlFlowOps.td"

#endif // RP_DIALECT_RP_RPOPS_TD
