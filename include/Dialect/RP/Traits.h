// The traits of `rp` ops.

#ifndef RP_DIALECT_RP_TRAITS_H
#define RP_DIALECT_RP_TRAITS_H

#include "rp/Support/LLVM.h"

#include "mlir/Interfaces/SideEffectInterfaces.h"

#define RP_MARKER(Name)                                                        \
  template <typename Op>                                                       \
  struct Name : mlir::OpTrait::TraitBase<Op, Name> {}

namespace rp {

/// Each result element depends on the operands' elements at its own index. An
/// operand of rank 0 serves every index.
RP_MARKER(Pointwise);

LogicalResult verifyInferred(Operation *op);

/// The op's constraints stand in its `inferReturnTypes`.
template <typename Op>
struct Inferred : mlir::OpTrait::TraitBase<Op, Inferred> {
  static LogicalResult verifyTrait(Operation *op) { return verifyInferred(op); }
};

/// Whether the op is a rounding or a contraction that may draw random bits.
bool isStochastic(Operation *op);

/// Each run of a stochastic op makes a new value, as an allocation does. So it
/// is neither merged nor hoisted, yet is dropped if nothing uses it.
template <typename Op>
struct MayBeStochastic : mlir::OpTrait::TraitBase<Op, MayBeStochastic> {
  void
  getEffects(SmallVectorImpl<mlir::MemoryEffects::EffectInstance> &effects) {
    if (Operation *op = this->getOperation(); isStochastic(op))
      effects.emplace_back(mlir::MemoryEffects::Allocate::get(),
                           op->getOpResult(0));
  }
};

namespace trait {

/// An element takes a few instructions.
RP_MARKER(Cheap);
/// CHLO has the op, and StableHLO does not.
RP_MARKER(Chlo);
/// The result depends on the replica that runs the op, or on the others.
RP_MARKER(Collective);
/// The last region combines running values with as many new elements.
RP_MARKER(Combining);
/// The regions are parts of the program, on whole tensors.
RP_MARKER(ControlFlow);
/// The op only passes on elements that it was given.
RP_MARKER(MovesOnly);
/// Neither StableHLO nor CHLO has the op.
RP_MARKER(Native);
/// A cost counts the op apart from flops.
RP_MARKER(Transcendental);
/// Each result is the operand of its number, with a part changed.
RP_MARKER(Update);

} // namespace trait
} // namespace rp

#undef RP_MARKER

#endif // RP_DIALECT_RP_TRAITS_H
