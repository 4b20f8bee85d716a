// What generated code asks of whoever runs it.

#ifndef RP_CONVERSION_HOSTCALLS_H
#define RP_CONVERSION_HOSTCALLS_H

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Location.h"

// Generated code leaves checks and collectives to whoever runs it. It calls a
// function with three i64: the call's number and the addresses of two buffers.
// An attribute of the module describes the call of each number.
namespace rp {

/// The buffers are the check's operands. An entry lists the target's name, the
/// operands' type and the location.
constexpr llvm::StringLiteral checkFunctionName = "rp_check";
constexpr llvm::StringLiteral checksAttrName = "rp.checks";

/// The buffers are one operand and its result. An entry is a `CollectiveCall`.
constexpr llvm::StringLiteral collectiveFunctionName = "rp_collective";
constexpr llvm::StringLiteral collectivesAttrName = "rp.collectives";

/// `void combine(first, second, count, result)` applies the region of an
/// `all_reduce` to this many pairs. `count` points to an i64 that gives
/// stochastic roundings fresh bits.
constexpr int64_t combinedElements = 2048;

/// A module with stochastic ops has a variable of this name, one i64 that
/// starts at 0. A call adds it to every seed, and moves it on by an odd step,
/// so that calls draw different bits.
constexpr llvm::StringLiteral seedOffsetName = "rp_seed_offset";
constexpr uint64_t seedOffsetStep = 0xD1342543DE82EF95;

/// After `--lrp-to-gpu`, a function's buffers lie on the GPU. So must each
/// `memref.global` with this unit attribute.
constexpr llvm::StringLiteral onGpuAttrName = "rp.on_gpu";
/// Kernels count on this for each buffer's address.
constexpr int64_t gpuAlignment = 16;

/// A host that has a kernel for dots of f32 with nothing fused into them gives
/// the module this unit attribute. Such a dot's tasks then call a function with
/// five i64: the addresses of a `PlainDot` and of three buffers, and a number.
constexpr llvm::StringLiteral takesPlainDotsAttrName = "rp.takes_plain_dots";
constexpr llvm::StringLiteral plainDotFunctionName = "rp_plain_dot";
/// The kernel that runs those tasks lists the positions of the buffers among
/// its arguments, and then the fields.
constexpr llvm::StringLiteral plainDotAttrName = "rp.plain_dot";

struct PlainDot {
  /// In bytes. One of the last two is an element's size.
  struct Strides {
    int64_t batch, free, depth;
  };

  /// With no more rows than this, a row-major B is read where it lies.
  static constexpr int64_t fewRows = 16;

  int64_t countTasks() const { return batches * down * across; }

  int64_t batches, rows, columns, depth;
  Strides lhs, rhs;
  /// Each batch of the result is cut into this many tasks.
  int64_t down, across;
  /// Whether each batch of the result is column-major.
  int64_t isTransposed;
};

/// A host that has kernels for the multiply-adds of packed operands lists the
/// types of their sums in this attribute of the module. Each kernel takes the
/// address of a `PackedProduct`.
constexpr llvm::StringLiteral multipliesAttrName = "rp.multiplies";
constexpr llvm::StringLiteral multiplyFloatsName = "rp_multiply_f32",
                              multiplyIntegersName = "rp_multiply_i32";

/// A row of packed A has room for a block of the sum and this much more, which
/// keeps rows in different cache sets.
constexpr int64_t packedRowSlack = 16;

/// Lines of memory that will be wanted soon, in bytes. They need not exist.
struct Upcoming {
  const char *first;
  int64_t lines, stride, length;
};

/// Up to one block of each sum's chain. i32 lie where floats would.
struct PackedProduct {
  /// B is in panels of two vectors' width, filled up with zeros.
  const float *a, *b;
  /// The elements between A's rows, B's panels and B's terms.
  int64_t rowStride, panel, step;
  /// The sums that the chains go on from, or null for zeros; and where they go.
  const char *source;
  char *target;
  /// In bytes.
  int64_t sumStride;
  int64_t rows, columns, depth;
  /// Whether the chains are added to the floats at `target`, or replace them.
  int64_t adds;
  /// These are fetched into the cache between the multiply-adds.
  std::array<Upcoming, 2> upcoming;
  /// 0, unless reading those is most of the work. They then go to the L2 cache,
  /// this many times as fast as usual.
  int64_t haste = 0;
};

struct CollectiveCall {
  enum class Kind { ReplicaId, AllReduce, AllGather };

  static CollectiveCall decode(mlir::Attribute entry);
  mlir::Attribute encode() const;

  Kind kind;
  mlir::Location loc;
  mlir::RankedTensorType input, result;
  mlir::DenseIntElementsAttr groups;
  /// The dimension of an `all_gather`; the function of an `all_reduce`.
  int64_t dim = 0;
  llvm::StringRef combiner;
};

} // namespace rp

#endif // RP_CONVERSION_HOSTCALLS_H
