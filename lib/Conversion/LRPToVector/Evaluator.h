#ifndef RP_LIB_CONVERSION_LRPTOVECTOR_EVALUATOR_H
#define RP_LIB_CONVERSION_LRPTOVECTOR_EVALUATOR_H

#include "Dialect/RP/Indexing.h"
#include "Lowering.h"

namespace rp {

/// Emits the code that computes any elements of any tensor in a kernel's body.
/// A kernel's loops ask for the elements of its results, and the evaluator
/// follows the ops back to loads. That is all there is to fusion.
class Evaluator {
public:
  Evaluator(Emitter &b, Lowering &lowering) : b(b), lowering(lowering) {}

  /// Whether `at` can compute the results of `op`.
  static bool supports(Operation *op);

  /// The elements of `tensor` at the row-major `index`.
  Element at(Value tensor, const Index &index);

  /// The elements at `coordinates`, which count along `tensor` with each
  /// dimension's elements `dilations` apart; `fill` where there is none.
  Element atOrFill(Value tensor, Coordinates coordinates,
                   ArrayRef<int64_t> dilations, const Element &fill);

  /// Runs a region of scalar ops on all lanes at once. `step` tells this run
  /// from the others, for stochastic roundings.
  Elements apply(Region &region, ArrayRef<Element> arguments,
                 const Index &step);

  /// The first running values of a `reduce` or a `reduce_window`; the next
  /// ones,
  /// given those and an element of each input; and the results that they make.
  Elements initialValues(Operation *op, int64_t lanes);
  Elements combine(Operation *op, ArrayRef<Element> arguments,
                   const Index &step);
  static Elements finish(Operation *op, ArrayRef<Element> running);

  /// Where the part that a dynamic slice or update covers begins in `operand`.
  Index clampedStart(Value operand, ValueRange starts, ArrayRef<int64_t> sizes);

  /// The components of the start of a gather's or scatter's window, as i64.
  Nums windowStart(const Indexing &indexing, ArrayRef<Index> window);
  /// The part of an element's position in the operand that is not its window's
  /// start.
  Index withinWindow(const Indexing &indexing, ArrayRef<Index> window,
                     ArrayRef<Index> offsets);

  /// Random bits for a stochastic `op`.
  Num randomBits(Operation *op, const Index &element, Num step = {});

  /// The `count` elements of `tensor` from `first` on lie in `buffer`.
  void setStorage(Value tensor, Buffer buffer, Index first, int64_t count) {
    storage[tensor] = {buffer, std::move(first), count};
  }
  /// From here to the end of the current block, these elements are known.
  void remember(Value tensor, const Index &index, const Element &value);

  Emitter &b;
  Lowering &lowering;
  /// Unless 0, reading a large input also fetches what lies this many elements
  /// on. By default, an input is taken to be read from its start to its end.
  std::optional<int64_t> prefetchDistance;
  /// What this call adds to each seed, if the kernel takes that.
  Num seedOffset;

private:
  struct Storage {
    Buffer buffer;
    Index first;
    int64_t count;
  };
  struct Known {
    Index index;
    Element value;
    Block *block;
  };

  void prefetch(Value tensor, const Buffer &buffer, const Index &read);
  Elements compute(Operation *op, const Index &index);
  Element computePointwise(Operation *op, const Index &index);
  Num computeRound(RoundOp op, Num x, const Index &index);
  /// The function that rounds a value, given random bits and a `Grid`'s fields.
  func::FuncOp getRounder(TypeRange arguments);

  // Movement.cpp
  Element computeMove(Operation *op, const Index &index);
  Element computeGather(GatherOp op, const Index &index);
  Element computeBitcast(BitcastConvertOp op, const Index &index);

  // Reductions.cpp
  Element reduceRow(ReduceOp op, const Index &row);
  Elements reduceInOrder(ReduceOp op, const Index &index);
  Elements reduceWindow(ReduceWindowOp op, const Index &index);

  DenseMap<Value, Storage> storage;
  DenseMap<Value, SmallVector<Known, 1>> known;
  /// While a region runs, what its ops count as their position.
  std::optional<Index> regionStep;
};

/// A view as a walk over its operand; a slice adds its start.
Strided walkOf(Operation *view);

/// Runs `body` on each coordinate of `shape` in row-major order, threading
/// `state` through.
Elements
foldOver(Emitter &b, ArrayRef<int64_t> shape, ArrayRef<Element> state,
         function_ref<Elements(ArrayRef<Index>, ArrayRef<Element>)> body);

} // namespace rp

#endif // RP_LIB_CONVERSION_LRPTOVECTOR_EVALUATOR_H
