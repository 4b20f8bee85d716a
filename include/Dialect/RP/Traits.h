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
/// operand of rank 0 applies to every index.
RP_MARKER(Pointwise);

LogicalResult verifyInferred(Operation *op);
/// Verifies an op that has the trait `Inferred`, but gives its results the
/// shapes that its operands imply, whatever they were.
LogicalResult adoptInferredShapes(Operation *op);

/// The op is verified by running its `inferReturnTypes`.
template <typename Op>
struct Inferred : mlir::OpTrait::TraitBase<Op, Inferred> {
  static LogicalResult verifyTrait(Operation *op) { return verifyInferred(op); }
};

/// Whether the op is a rounding or a contraction that may draw random bits.
bool isStochastic(Operation *op);

/// Each run of a stochastic op yields a new value, so it has an allocation
/// effect. Passes then neither merge nor hoist the op, but erase it if it is
/// unused.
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

/// The op costs only a few instructions per element.
RP_MARKER(Cheap);
/// CHLO has the op, and StableHLO does not.
RP_MARKER(Chlo);
/// The result depends on which replica runs the op, or on other replicas.
RP_MARKER(Collective);
/// The last region combines N running values with N new elements.
RP_MARKER(Combining);
/// The regions are parts of the program, on whole tensors.
RP_MARKER(ControlFlow);
/// The result is a cheap function of smaller operands, so it is computed where
/// it is read, and never stored.
RP_MARKER(Decoding);
/// The op only moves or selects its operands' elements, and computes no new
/// ones.
RP_MARKER(MovesOnly);
/// Neither StableHLO nor CHLO has the op.
RP_MARKER(Native);
/// Cost estimates count the op as a transcendental, separately from flops.
RP_MARKER(Transcendental);
/// Result i is a copy of operand i with some part changed.
RP_MARKER(Update);

} // namespace trait
} // namespace rp

#undef RP_MARKER

#endif // RP_DIALECT_RP_TRAITS_H
