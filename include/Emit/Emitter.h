// A builder of scalar and vector code, with operators.

#ifndef RP_EMIT_EMITTER_H
#define RP_EMIT_EMITTER_H

#include "rp/Emit/CpuHints.h"
#include "rp/Support/LLVM.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Builders.h"

#include <cmath>
#include <type_traits>

namespace rp {
class Emitter;

/// A scalar or a vector of signless integers or floats, with operators, so that
/// emitter code reads like the arithmetic it builds. A scalar that is combined
/// with a vector is broadcast, and a literal takes the other operand's type.
///
/// On integers, comparisons are signed and `/`, `%` and `>>` are unsigned. On
/// floats, `!=` is the only comparison that is true for NaN.
class Num {
public:
  Num() = default;
  Num(Emitter &emitter, Value value) : owner(&emitter), ssa(value) {}

  explicit operator bool() const { return static_cast<bool>(ssa); }
  Value value() const { return ssa; }
  Emitter &emitter() const { return *owner; }
  Type elementType() const;
  unsigned width() const { return elementType().getIntOrFloatBitWidth(); }
  bool isFloat() const { return isa<FloatType>(elementType()); }
  bool isVector() const { return isa<VectorType>(ssa.getType()); }
  /// The number of lanes; 1 for a scalar.
  int64_t lanes() const;
  /// The sign-extended value, if this is an integer known at compile time.
  std::optional<int64_t> constant() const;

  /// A scalar constant of this number's element type.
  Num like(int64_t value) const;
  Num like(double value) const;
  Num like(int value) const { return like(static_cast<int64_t>(value)); }

  /// Repeats a scalar over `count` lanes; one lane stays a scalar.
  Num splat(int64_t count) const;
  Num lane(int64_t position) const;
  /// The lanes at `positions`; a single one is a scalar.
  Num shuffle(ArrayRef<int64_t> positions) const;
  /// `count` lanes starting at `first`. A scalar is returned unchanged.
  Num slice(int64_t first, int64_t count) const;

  /// Applies the cast `Op` to each lane.
  template <typename Op>
  Num cast(Type element) const;
  /// The bit pattern of a float as an integer.
  Num bits() const;
  /// The f32 or f64 with this bit pattern.
  Num asFloat() const;
  /// The bits of an integer vector, as lanes of another width.
  Num asLanesOf(unsigned bits) const;
  /// Truncates an integer, or extends it with zeros or its sign.
  Num resize(unsigned bits, bool isSigned = false) const;

  Num operator-() const;
  Num operator~() const { return *this ^ like(-1); }

  template <typename T>
  using IfLiteral = std::enable_if_t<std::is_arithmetic_v<T>, Num>;

#define RP_OPERATOR(op)                                                        \
  Num operator op(Num rhs) const;                                              \
  template <typename T>                                                        \
  IfLiteral<T> operator op(T rhs) const {                                      \
    return *this op like(rhs);                                                 \
  }
#define RP_ARITHMETIC(op)                                                      \
  RP_OPERATOR(op)                                                              \
  template <typename T>                                                        \
  friend IfLiteral<T> operator op(T lhs, Num rhs) {                            \
    return rhs.like(lhs) op rhs;                                               \
  }
  RP_ARITHMETIC(+)
  RP_ARITHMETIC(-)
  RP_ARITHMETIC(*)
  RP_ARITHMETIC(/)
  RP_ARITHMETIC(<<)
  RP_OPERATOR(%)
  RP_OPERATOR(&)
  RP_OPERATOR(|)
  RP_OPERATOR(^)
  RP_OPERATOR(>>)
  RP_OPERATOR(<)
  RP_OPERATOR(<=)
  RP_OPERATOR(>)
  RP_OPERATOR(>=)
  RP_OPERATOR(==)
  RP_OPERATOR(!=)
#undef RP_ARITHMETIC
#undef RP_OPERATOR

private:
  Emitter *owner = nullptr;
  Value ssa;
};

using Nums = SmallVector<Num, 4>;

/// A builder of arith, math, vector and scf code. It folds what is known at
/// compile time, so the same routine works for constants, for static parameters
/// and for run-time parameters.
class Emitter : public ImplicitLocOpBuilder {
public:
  /// Appends to `block`, which must dominate all that is emitted: constants are
  /// pooled at its start.
  Emitter(Location loc, Block &block);
  Emitter(const Emitter &) = delete;

  Num wrap(Value value) { return {*this, value}; }
  Num constant(TypedAttr value);
  Num integer(int64_t value, unsigned width = 64);
  /// The value of a number from a shape, in which `standIns` count as the sizes
  /// that they stand for.
  Num size(int64_t number);
  /// The symbolic size at this position, and a way to change it.
  Num loadSize(size_t position);
  void storeSize(size_t position, Num value);
  Num boolean(bool value) { return integer(value, 1); }
  /// A lane for each of `values`; a single one is a scalar.
  Num integers(ArrayRef<int64_t> values, unsigned width);
  /// 0, 1, 2, ... in `lanes` lanes.
  Num iota(int64_t lanes, unsigned width);
  /// The lanes of `parts`, one after the other.
  Num concatenate(ArrayRef<Num> parts);

  /// Builds `Op`, folded if an operand is a constant.
  template <typename Op, typename... Args>
  Num make(Args &&...args) {
    return fold(Op::create(*this, std::forward<Args>(args)...));
  }

  /// `then()` if the scalar `condition` holds, else `otherwise()`. If the
  /// condition is known at compile time, only one side is emitted.
  Nums branch(Num condition, function_ref<Nums()> then,
              function_ref<Nums()> otherwise);
  Num choose(Num condition, function_ref<Num()> then,
             function_ref<Num()> otherwise);
  void when(Num condition, function_ref<void()> then);

  /// Runs `body` for each i64 in [begin, end), threading `state` through.
  Nums loop(Num begin, Num end, ArrayRef<Num> state,
            function_ref<Nums(Num, ArrayRef<Num>)> body);
  void loop(Num begin, Num end, function_ref<void(Num)> body);
  void loop(int64_t count, function_ref<void(Num)> body) {
    loop(integer(0), integer(count), body);
  }

  CpuHints hints;
  /// The stand-in of each of the module's symbolic sizes, or 0 if it has none.
  ArrayRef<int64_t> standIns;

private:
  Num fold(Operation *op);
  /// The table of sizes and an index into it.
  std::pair<Value, Value> placeOfSize(size_t position);

  Block &pool;
  DenseMap<Attribute, Value> constants;
  DenseMap<int64_t, Value> sizes;
};

/// Whether the last bit of the op's result depends on the math library.
bool needsMathLibrary(Operation *op);

/// Erases the dead ops in `block`. Emitters build values that may go unused.
void eraseUnused(Block &block);

/// A scalar or vector type of `element` with as many lanes as `shape`.
Type withLanesOf(Type element, Num shape);
/// The largest number of lanes among `operands`.
int64_t commonLanes(ArrayRef<Num> operands);

template <typename Op>
Num Num::cast(Type element) const {
  return owner->make<Op>(withLanesOf(element, *this), ssa);
}

/// Applies the elementwise `Op`.
template <typename Op, typename... Rest>
Num apply(Num first, Rest... rest) {
  int64_t lanes = commonLanes({first, rest...});
  // Braces fix the order in which the broadcasts are emitted.
  SmallVector<Value, 3> operands{first.splat(lanes).value(),
                                 rest.splat(lanes).value()...};
  return first.emitter().make<Op>(TypeRange{operands.front().getType()},
                                  ValueRange(operands));
}

Num compare(arith::CmpIPredicate predicate, Num lhs, Num rhs);
Num select(Num condition, Num then, Num otherwise);
/// The comparison is signed on integers. On floats, the result is `rhs` if
/// either operand is NaN, so that it compiles to one machine instruction.
Num min(Num lhs, Num rhs);
Num max(Num lhs, Num rhs);
inline Num clamp(Num x, int64_t low, int64_t high) {
  return min(x.like(high), max(x.like(low), x));
}
inline Num abs(Num x) { return apply<math::AbsFOp>(x); }
inline Num sqrt(Num x) { return apply<math::SqrtOp>(x); }
inline Num fma(Num a, Num b, Num c) { return apply<math::FmaOp>(a, b, c); }
inline Num copySign(Num magnitude, Num sign) {
  return apply<math::CopySignOp>(magnitude, sign);
}
/// Whether any lane is true.
Num anyOf(Num conditions);
/// Returns `rare()` in the lanes where `isRare` holds, and `usual` in the
/// others. `rare` runs only if some lane needs it.
Num except(Num usual, Num isRare, function_ref<Num()> rare);
Num isNan(Num x);
inline Num isFinite(Num x) { return abs(x) < HUGE_VAL; }
inline Num isInfinite(Num x) { return abs(x) == HUGE_VAL; }
/// Converts between f32 and f64, to nearest even.
Num toFloat(Num x, unsigned width);

} // namespace rp

#endif // RP_EMIT_EMITTER_H
