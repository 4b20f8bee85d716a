// The places where a program can round, and how users name them.

#ifndef RP_SITES_SITES_H
#define RP_SITES_SITES_H

#include "mlir/IR/BuiltinOps.h"
#include "rp/Dialect/RP/Building.h"

namespace rp {

/// A place where a program can round.
struct Site {
  enum class Kind {
    /// An argument or an op's result, for all its uses.
    Value,
    /// One operand of a dot or a convolution.
    Operand,
    /// One of the program's own roundings, which the new one replaces.
    Existing,
    /// One of a function's results, for that use alone.
    Result,
  };
  Kind kind;
  /// The value that would be rounded, when the site was found.
  Value value;
  /// The op that makes, takes or rounds the value; null for an argument.
  Operation *op = nullptr;
  /// The number of the argument, result or operand.
  unsigned number = 0;
  /// Elements at or below this are masked, and pass unrounded.
  std::optional<double> maskFloor = std::nullopt;
  /// Whether it is a mask's constant, which `all` leaves out.
  bool isMask = false;
  /// For keys or values that are rounded as a cache stores them: the dimensions
  /// of the tokens and of a head's channels.
  std::optional<std::array<int64_t, 2>> cacheDims = std::nullopt;

  /// Whether a rounding here is that of the op that makes the value, and sees
  /// its exact result. Any other is of the value as it was stored.
  bool roundsOnce() const;
  /// Builds the rounding of `x`, which stands for the site's value.
  Value round(TensorBuilder &b, Value x, const Format &format) const;

  /// Its origin, as the framework gave it.
  Location getLoc() const { return op ? originLocOf(op) : originLocOf(value); }
  /// Such as "argument 0", "add" or "dot_general operand 1".
  std::string describe() const;
};

/// The sites that `selection` names, such as "inputs,op:add", in program order.
/// Calls must have been inlined. Reports a part that matches nothing.
/// A front end steers this with the marks of Marks.h.
FailureOr<SmallVector<Site>> findSites(ModuleOp module, StringRef selection);

/// What a loop passes on unchanged has its value from before the loop.
Value outsideLoops(Value value);
/// The value whose elements `value` passes on, converted or not.
Value originOf(Value value);

/// The dotted name of the module or scope that the op is in, or else that of a
/// weight that it takes; or empty.
std::string layerOf(Operation *op);

/// The contractions that are a vocabulary head or a mixture's router,
/// each with `mark::head` or `mark::router`. Calls must have been inlined.
SmallVector<std::pair<Operation *, StringRef>>
findHeadsAndRouters(ModuleOp module);

/// A unit attribute of an `rp.select` that turns a rounding on and off. The
/// rounding's groups are those that the select's one use asks for.
constexpr StringLiteral switchAttrName = "rp.switch";

/// Makes the program use `round(builder, site number, value)` at each site.
/// Keys and values of a cache come to it with their tokens and channels last.
void roundAt(ArrayRef<Site> sites,
             function_ref<Value(TensorBuilder &, size_t, Value)> round);

} // namespace rp

#endif // RP_SITES_SITES_H
