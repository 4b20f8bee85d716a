// A tensor value with arithmetic operators, for building `rp` ops.

#ifndef RP_IMPORT_SOLVERS_TENSOR_H
#define RP_IMPORT_SOLVERS_TENSOR_H

#include "rp/Dialect/RP/Building.h"

#include "llvm/Support/SaveAndRestore.h"

namespace rp::algorithms {

/// Builds the steps of an algorithm in place of one op.
class Steps : public TensorBuilder {
public:
  /// Each dot gets `tags`. Without any, it is a plain one.
  Steps(Operation *op, ArrayAttr tags)
      : TensorBuilder(op), tags(tags), place{originLocOf(op), "", true},
        inherited(inheritedFrom(op)) {}

  struct Place {
    Location origin;
    std::string scopes;
    bool hasSites;
  };
  using Guard = llvm::SaveAndRestore<Place>;

  /// While the guard lives, new ops are in a scope of this name.
  [[nodiscard]] Guard within(StringRef scope);
  /// While the guard lives, new results are not sites. Use it for values that
  /// only control the algorithm, or that are exact.
  [[nodiscard]] Guard withoutSites();
  /// Returns this builder, with the location and marks that the active guards
  /// set.
  TensorBuilder &here();

  ArrayAttr tags;

private:
  Place place;
  mlir::DictionaryAttr inherited;
};

/// A complex tensor is held as two real ones, so that each part of each step is
/// a site. Operators broadcast dimensions of size 1 and tensors of rank 0, and
/// a literal takes the other operand's type.
struct Tensor {
  Tensor() = default;
  Tensor(Steps &steps, Value re, Value im = {})
      : steps(&steps), re(re), im(im) {}
  /// Convert from and to a real or complex `Value`.
  static Tensor of(Steps &steps, Value value);
  Value as(Type element) const;

  ArrayRef<int64_t> shape() const { return shapeOf(re); }
  /// A negative `dim` counts from the end, here and below.
  int64_t dimAt(int64_t dim) const { return dim < 0 ? dim + rankOf(re) : dim; }
  int64_t size(int64_t dim) const { return shape()[dimAt(dim)]; }
  Type partType() const { return elementOf(re); }

  Tensor real() const { return {*steps, re}; }
  Tensor imag() const { return im ? Tensor(*steps, im) : like(0).to(shape()); }
  /// Applies `change` to each part.
  Tensor map(function_ref<Value(Value)> change) const;

  /// A real constant of rank 0, which is not a site.
  Tensor like(double value) const;
  /// Zeros, which are complex if this tensor is.
  Tensor zeros(ArrayRef<int64_t> shape) const;
  /// An i32 of rank 0.
  Tensor number(int64_t value) const;
  /// The i32 indices 0 to `count - 1`, along `dim` of a tensor of this rank.
  Tensor positions(int64_t dim, int64_t count) const;
  Tensor positions(int64_t dim) const { return positions(dim, size(dim)); }

  /// Broadcasts to `shape`.
  Tensor to(ArrayRef<int64_t> shape) const;
  Tensor convert(Type part) const;
  Tensor reshape(ArrayRef<int64_t> shape) const;
  Tensor permute(ArrayRef<int64_t> dims) const;
  Tensor slice(int64_t dim, int64_t start, int64_t limit) const;
  Tensor pad(int64_t dim, int64_t size) const;
  Tensor reverse(int64_t dim) const;
  /// Along `dim`, the elements at `indices`, which have one dimension.
  Tensor take(int64_t dim, const Tensor &indices) const;
  Tensor conj() const;

  Tensor operator-() const;
  Tensor operator~() const;

  Steps *steps = nullptr;
  Value re, im;
};

using Tensors = SmallVector<Tensor, 4>;

/// Applies the elementwise op of this name to real tensors.
Tensor apply(StringRef op, ArrayRef<Tensor> operands);
template <typename Op>
Tensor apply(ArrayRef<Tensor> operands) {
  return apply(Op::getOperationName(), operands);
}

#define RP_OPERATOR(op)                                                        \
  Tensor operator op(const Tensor &x, const Tensor &y);                        \
  inline Tensor operator op(const Tensor &x, double y) {                       \
    return x op x.like(y);                                                     \
  }                                                                            \
  inline Tensor operator op(double x, const Tensor &y) {                       \
    return y.like(x) op y;                                                     \
  }
RP_OPERATOR(+)
RP_OPERATOR(-)
RP_OPERATOR(*)
RP_OPERATOR(/)
RP_OPERATOR(%)
RP_OPERATOR(&)
RP_OPERATOR(|)
RP_OPERATOR(^)
RP_OPERATOR(<<)
RP_OPERATOR(>>)
RP_OPERATOR(<)
RP_OPERATOR(<=)
RP_OPERATOR(>)
RP_OPERATOR(>=)
RP_OPERATOR(==)
RP_OPERATOR(!=)
#undef RP_OPERATOR

Tensor select(const Tensor &condition, const Tensor &then,
              const Tensor &otherwise);
inline Tensor select(const Tensor &condition, const Tensor &then,
                     double otherwise) {
  return select(condition, then, then.like(otherwise));
}
inline Tensor min(const Tensor &x, const Tensor &y) {
  return apply<MinimumOp>({x, y});
}
inline Tensor max(const Tensor &x, const Tensor &y) {
  return apply<MaximumOp>({x, y});
}
inline Tensor sqrt(const Tensor &x) { return apply<SqrtOp>(x); }
Tensor abs(const Tensor &x);
/// The length of (x, y), as one op that does not overflow early.
Tensor hypot(const Tensor &x, const Tensor &y);
/// |re| + |im|, by which LAPACK picks pivots. The result is not a site.
Tensor roughSize(const Tensor &x);
Tensor concatenate(int64_t dim, ArrayRef<Tensor> parts);

/// These reductions keep the reduced dimensions, with size 1.
Tensor sum(const Tensor &x, ArrayRef<int64_t> dims);
/// The maximum. All values must be at least -1.
Tensor greatest(const Tensor &x, ArrayRef<int64_t> dims);
/// The minimum of `values` where `condition` holds, or `otherwise` if it holds
/// nowhere. `otherwise` must be greater than all of `values`.
Tensor leastWhere(const Tensor &condition, const Tensor &values, int64_t dim,
                  int64_t otherwise);

/// A complex product, built from the real products that `times` computes.
Tensor
multiplyParts(const Tensor &x, const Tensor &y,
              function_ref<Tensor(const Tensor &, const Tensor &)> times);
/// Contracts `xDim` with `yDim`. The first `batched` dimensions are the batch.
Tensor dot(const Tensor &x, int64_t xDim, const Tensor &y, int64_t yDim,
           int64_t batched);

/// A while loop, which returns the state once `proceeds` is false. Each tensor
/// of the state stays real or complex, as it started.
Tensors repeat(ArrayRef<Tensor> state,
               function_ref<Tensor(ArrayRef<Tensor>)> proceeds,
               function_ref<Tensors(ArrayRef<Tensor>)> body);
using LoopBody = function_ref<Tensors(const Tensor &, ArrayRef<Tensor>)>;
/// Runs `body` on `begin`, `begin + step`, ... below `end`.
Tensors loop(const Tensor &begin, const Tensor &end, int64_t step,
             ArrayRef<Tensor> state, LoopBody body);
Tensors loop(int64_t end, int64_t step, ArrayRef<Tensor> state, LoopBody body);

} // namespace rp::algorithms

#endif // RP_IMPORT_SOLVERS_TENSOR_H
