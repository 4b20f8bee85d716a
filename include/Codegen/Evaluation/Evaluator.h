// Emits code for a tensor's elements by following a kernel's ops back to loads.

#ifndef RP_CODEGEN_EVALUATION_EVALUATOR_H
#define RP_CODEGEN_EVALUATION_EVALUATOR_H

#include "rp/Codegen/Elements/Element.h"
#include "rp/Codegen/Evaluation/Index.h"
#include "rp/Dialect/RP/Indexing.h"
#include "rp/Dialect/RP/Quantization.h"
#include "rp/Emit/Rounding.h"

namespace rp {

/// Threads that reduce one row together, each with some of its partial results.
struct Team {
  int64_t size = 1;
  Index member = 0;
  /// Returns the value held by the member at the given distance after this one.
  /// All members must call it together.
  function_ref<Num(Num, int64_t)> fromAhead = nullptr;
};

/// Emits the code that computes any elements of any tensor in a kernel's body.
/// A kernel's loops ask for the elements of its results, and the evaluator
/// follows the ops back to loads, which is how fusion is implemented. Each
/// target has a subclass that says where tensors are stored.
class Evaluator {
public:
  explicit Evaluator(Emitter &b) : b(b) {}
  virtual ~Evaluator() = default;

  /// Whether `at` can compute the results of `op`.
  static bool supports(Operation *op);
  /// Like `supports`, but emits an error that gives the reason.
  static LogicalResult verifySupported(Operation *op);

  /// The elements of `tensor` at the row-major `index`.
  Element at(Value tensor, const Index &index);

  /// The elements at `coordinates` in `tensor` dilated by `dilations`. Returns
  /// `fill` for coordinates that are out of bounds or between elements.
  Element atOrFill(Value tensor, Coordinates coordinates,
                   ArrayRef<int64_t> dilations, const Element &fill);

  /// The codes of `x` at `index`, less any zero points, as values of `type`.
  /// As integers, codes of f4E2M1FN are doubled.
  Num codeAt(const Quantized &x, const Index &index, Type type);
  /// The elements of `each` for the groups of `x` that `index` lies in.
  Num atGroups(Value each, const Quantized &x, const Index &index);

  /// Runs a region of scalar ops on all lanes at once. `step` identifies this
  /// run of the region, for stochastic roundings.
  Elements apply(Region &region, ArrayRef<Element> arguments,
                 const Index &step);

  /// For a `reduce` or a `reduce_window`: `initialValues` returns the first
  /// running values, `combine` updates them with an element of each input, and
  /// `finish` turns them into the results.
  Elements initialValues(Operation *op, int64_t lanes);
  Elements combine(Operation *op, ArrayRef<Element> arguments,
                   const Index &step);
  /// `combine`, with the inputs' elements at `index`.
  Elements combineNext(Operation *op, ArrayRef<Element> running,
                       const Index &index);
  static Elements finish(Operation *op, ArrayRef<Element> running);

  /// A row reduction's result, which is valid in the team's first member. The
  /// team's size must divide `countPartials`. It must equal `countPartials`
  /// unless the row's length is a multiple of that count.
  Element reduceTogether(ReduceOp op, const Index &row, const Team &team);

  /// Whether combining the initial values with padding leaves them unchanged.
  Num ignoresPadding(ReduceWindowOp op);
  /// `best` is the element selected so far and its number, which is negative if
  /// there is none yet. Returns either `best`, or the operand's element at
  /// `index` together with `number`.
  Elements selectBetter(SelectAndScatterOp op, ArrayRef<Element> best,
                        const Index &index, Num number);
  /// Whether the inputs' elements at `first` go before those at `second`, in a
  /// `sort` or a `top_k`.
  Num precedes(Operation *op, const Index &first, const Index &second);

  /// The clamped start in `operand` of a dynamic slice or update.
  Coordinates clampedStart(Value operand, ValueRange starts,
                           ArrayRef<int64_t> sizes);
  /// Where a scatter's window starts in its inputs, and whether it fits there.
  std::pair<Index, Num> scatterStart(ScatterOp op, ArrayRef<Index> window);

  /// The components of the start of a gather's or scatter's window, as i64.
  Nums windowStart(const Indexing &indexing, ArrayRef<Index> window);
  /// An element's position in the operand, excluding its window's start index.
  Index withinWindow(const Indexing &indexing, ArrayRef<Index> window,
                     ArrayRef<Index> offsets);

  /// Random bits for a stochastic `op`.
  Num randomBits(Operation *op, const Index &element, Num step = {});

  /// Applies `op` to `inputs`, the elements of its `getInputs` at `index`.
  Num round(RoundOp op, ArrayRef<Num> inputs, const Index &index);
  /// Caches `value` as these elements, until the end of the current block.
  void remember(Value tensor, const Index &index, const Element &value);

  Emitter &b;

  /// The offset that this call adds to each seed, or null if there is none.
  Num seedOffset;

protected:
  /// Drops the cached elements of `tensor`.
  void forget(Value tensor) { known.erase(tensor); }

  /// Loads elements of `tensor`. Returns nullopt if they must be computed.
  virtual std::optional<Element> load(Value tensor, const Index &index) = 0;
  virtual Element loadConstant(DenseElementsAttr values,
                               const Index &index) = 0;
  /// How many elements of a row to combine at once; 1 without vectors.
  virtual int64_t rowLanes(Type) const { return 1; }
  /// Rounds to a run-time format other than a plain `eXmY`. The code is long.
  virtual Num roundToAnyFormat(Num x, ArrayRef<Num> grid, RandomBits random);

private:
  struct Known {
    Index index;
    Element value;
    Block *block;
  };

  using Rule = Elements (*)(Evaluator &, Operation *, const Index &);
  /// Returns null if the op has no rule.
  static Rule findRule(Operation *op);

  /// A number from a shape.
  Extent extent(int64_t number) const { return Extent::of(b, number); }
  /// The position in `each` of the group of `x` that `place` lies in.
  Index groupAt(Value each, const Quantized &x, Coordinates place);

  Element compute(RoundOp op, const Index &index);
  Element compute(ContractionOpInterface op, const Index &index);
  Element compute(MapOp op, const Index &index);

  // Defined in Codes.cpp.
  Element compute(DequantizeOp op, const Index &index);
  Element compute(PackOp op, const Index &index);
  Element compute(UnpackOp op, const Index &index);

  // Defined in Movement.cpp.
  Element compute(ViewOpInterface op, const Index &index);
  Element compute(DynamicSliceOp op, const Index &index);
  Element compute(ConstantOp op, const Index &index);
  Element compute(FormatOp op, const Index &index);
  Element compute(IotaOp op, const Index &index);
  Element compute(SizeOp op, const Index &index);
  Element compute(GatherOp op, const Index &index);
  Element compute(BitcastConvertOp op, const Index &index);
  Element compute(PadOp op, const Index &index);
  Element compute(ConcatenateOp op, const Index &index);

  // Defined in Reductions.cpp.
  Elements compute(ReduceOp op, const Index &index);
  Elements compute(ReduceWindowOp op, const Index &index);
  Num reduceAlongRow(ReduceOp op, const Index &row, int64_t lanes,
                     const Team &team = {});
  Num reduceShortRows(ReduceOp op, const Index &firstRow);
  Num reduceAcrossRows(ReduceOp op, const Index &rows);
  Num reduceColumns(ReduceOp op, const Index &columns);
  Elements reduceInOrder(ReduceOp op, const Index &index);
  DenseMap<Value, SmallVector<Known, 1>> known;
  /// While a region runs, the position from which its ops draw random bits.
  std::optional<Index> regionStep;
};

/// Returns the position in `shape` of the element at `offsets` in the window at
/// `place`, and whether it is a real element and not padding.
std::pair<Index, Num> placeInWindow(Emitter &b, ArrayRef<WindowDim> window,
                                    ArrayRef<int64_t> shape,
                                    ArrayRef<Index> place,
                                    ArrayRef<Index> offsets);

/// A scan's position after `step` steps. `inner` is the stride of its axis.
inline Index scanPosition(Emitter &b, const Cumulation &scan,
                          const Index &outer, const Index &step,
                          int64_t inner) {
  Extent length = Extent::of(b, scan.length);
  return (outer * length +
          (scan.isReversed ? Index(length - 1) - step : step)) *
         Extent::of(b, inner);
}

/// Maps a view's positions to its operand's, excluding a slice's start offset.
Strided walkOf(Operation *view);
/// The position in a view's operand of its first element.
Index startOfView(Emitter &b, Operation *view);

/// Runs `body` on each coordinate of `shape` in row-major order, threading
/// `state` through.
Elements
foldOver(Emitter &b, ArrayRef<int64_t> shape, ArrayRef<Element> state,
         function_ref<Elements(ArrayRef<Index>, ArrayRef<Element>)> body);

/// Calls `body` on the positions from `begin` to `end`, of which there are
/// fewer than `lanes`, in a few narrower vectors. It is given each vector's
/// first position and its lanes.
Nums foldOverRest(Num begin, Num end, int64_t lanes, ArrayRef<Num> state,
                  function_ref<Nums(Num, int64_t, ArrayRef<Num>)> body);

/// The preferred number of rows to evaluate at once in a row reduction.
int64_t rowsReducedTogether(ReduceOp op);

} // namespace rp

#endif // RP_CODEGEN_EVALUATION_EVALUATOR_H
