// The module attributes through which the compiler and the host tell each other
// about the calls that Runtime/CallingConvention.h describes.

#ifndef RP_CONVERSION_HOSTCALLS_H
#define RP_CONVERSION_HOSTCALLS_H

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Location.h"
#include "rp/Runtime/CallingConvention.h"

namespace rp {

/// The table of checks. Each entry lists the check's target, the type of its
/// operands, and its location.
constexpr llvm::StringLiteral checksAttrName = "rp.checks";
/// The table of collectives. Each entry is an encoded `CollectiveCall`.
constexpr llvm::StringLiteral collectivesAttrName = "rp.collectives";

/// Marks a `memref.global` that the host must upload to the GPU.
constexpr llvm::StringLiteral onGpuAttrName = "rp.on_gpu";

/// Marks a task function whose calls OpenMP should schedule dynamically.
constexpr llvm::StringLiteral dynamicTasksAttrName = "rp.dealt";

/// The host sets this if it has a `PlainDotKernel`.
constexpr llvm::StringLiteral takesPlainDotsAttrName = "rp.takes_plain_dots";
/// The host lists here the sum types for which it has a `MultiplyKernel`, and
/// bf16 if it has one for pairs of those.
constexpr llvm::StringLiteral multipliesAttrName = "rp.multiplies";

struct CollectiveCall {
  static CollectiveCall decode(mlir::Attribute entry);
  mlir::Attribute encode() const;

  CollectiveKind kind;
  mlir::Location loc;
  mlir::RankedTensorType input, result;
  mlir::DenseIntElementsAttr groups;
  /// The dimension along which an `all_gather` joins its inputs.
  int64_t dim = 0;
  /// The name of an `all_reduce`'s `Combiner`.
  llvm::StringRef combiner;
};

} // namespace rp

#endif // RP_CONVERSION_HOSTCALLS_H
