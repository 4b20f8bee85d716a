// A batch's arrays by name: its padding and its labels, as the conventions of
// transformers and PyTorch give them.

#ifndef RP_LIB_STUDY_CORE_DATA_BATCHARRAYS_H
#define RP_LIB_STUDY_CORE_DATA_BATCHARRAYS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "rp/Study/Batches.h"

namespace rp {

/// An argument of which some positions may be padding.
struct PaddedArgument {
  unsigned number;
  /// The argument's dimensions that `isPadding` runs along.
  Dims dims;
  Array isPadding;
};
using Padding = std::vector<PaddedArgument>;

/// Equal for the batches that one program can tell the padding of.
std::string layoutOf(const Padding &padding);
/// `inputs`, and then each argument's `isPadding`.
SmallVector<ArrayView> withPadding(ArrayRef<ArrayView> inputs,
                                   const Padding &padding);

struct Targets {
  /// For each row of scores, the class that it should give, or -1.
  std::vector<int64_t> classes;
  /// Whether that is the label of the next row.
  bool isShifted = false;
};

/// docs/studies.md states the conventions. Errors are diagnostics.
class BatchArrays {
public:
  /// `extra` are the batch's own arrays, which the program may not take.
  BatchArrays(func::FuncOp function, ArrayRef<ArrayView> inputs,
              std::vector<NamedArray> extra, const BatchNames &names);

  /// Empty if the batch has no mask.
  FailureOr<Padding> findPadding() const;
  /// Refuses an array of this shape that may be a mask, but is none by name.
  LogicalResult checkKnown(ArrayRef<int64_t> rows) const;
  FailureOr<Targets> findTargets(ArrayRef<int64_t> rows, int64_t columns) const;

  /// Of the arrays that no argument holds; empty if there are none.
  std::string digest() const;

private:
  struct MaskRule;

  InFlightDiagnostic fail() const;
  /// By its whole name, or the last word of that.
  const NamedArray *find(StringRef name) const;
  FailureOr<const NamedArray *> findGiven(StringRef name,
                                          StringRef option) const;
  FailureOr<const NamedArray *> findLabels(ArrayRef<int64_t> rows) const;
  SmallVector<const NamedArray *> unknownArrays(ArrayRef<int64_t> rows) const;
  LogicalResult addMask(const NamedArray &mask, const MaskRule &rule,
                        Padding &padding) const;
  LogicalResult addLabelPadding(Padding &padding) const;

  func::FuncOp function;
  const BatchNames &names;
  /// `rp.labels`, or empty.
  StringRef convention;
  /// The arguments that are no weights, with their numbers, and then the rest.
  std::vector<NamedArray> arrays;
  SmallVector<unsigned> numbers;
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_DATA_BATCHARRAYS_H
