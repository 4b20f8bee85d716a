// The ops of the `lrp` dialect.

#ifndef RP_DIALECT_LRP_LRPOPS_H
#define RP_DIALECT_LRP_LRPOPS_H

#include "rp/Dialect/RP/RPOps.h"

namespace rp::lrp {

using Effects = SmallVectorImpl<mlir::MemoryEffects::EffectInstance>;
void getTwinEffects(Operation *op, Effects &effects);
LogicalResult verifyTwin(Operation *op);
/// How many values the op's first region returns.
unsigned countReturned(Operation *op);

} // namespace rp::lrp

#include "rp/Dialect/LRP/LRPDialect.h.inc"
#include "rp/Dialect/LRP/LRPInterfaces.h.inc"
#define GET_OP_CLASSES
#include "rp/Dialect/LRP/LRPOps.h.inc"

namespace rp::lrp {

/// The attributes that give the role of each function argument.
constexpr StringLiteral paramAttrName = "lrp.param";
constexpr StringLiteral outputAttrName = "lrp.output";
constexpr StringLiteral arenaAttrName = "lrp.arena";
constexpr StringLiteral roleAttrNames[] = {paramAttrName, outputAttrName,
                                           arenaAttrName};

/// Whether the op is nested in a region that becomes part of a kernel.
bool isInKernel(Operation *op);

/// Builds the twin of the `rp` op, and moves the op's regions into it.
TwinOp createTwin(OpBuilder &builder, Operation *op, ValueRange inputs,
                  ValueRange outputs);

/// Fills `block` with the equivalent of `twin` on tensors: an argument for each
/// input, the `rp` op or a fusion's ops, and a return of one value per output.
void buildTensorForm(TwinOp twin, Block &block);

/// Whether `twin` computes the same result when input `input` and output
/// `output` are the same buffer.
bool canShareBuffer(TwinOp twin, unsigned input, unsigned output);

} // namespace rp::lrp

#endif // RP_DIALECT_LRP_LRPOPS_H
