// Finds a batch's padding and labels, by the naming conventions of transformers
// and PyTorch.

#ifndef RP_LIB_STUDY_CORE_DATA_BATCHARRAYS_H
#define RP_LIB_STUDY_CORE_DATA_BATCHARRAYS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "rp/Study/Batches.h"

namespace rp {

/// An argument in which some positions may be padding.
struct PaddedArgument {
  unsigned number;
  /// The argument's dimensions that `isPadding` runs along.
  Dims dims;
  Array isPadding;
};
using Padding = std::vector<PaddedArgument>;

/// Describes which arguments and dimensions are padded. Batches with equal
/// layouts can share a compiled program.
std::string layoutOf(const Padding &padding);
/// Returns `inputs`, followed by the `isPadding` of each padded argument.
SmallVector<ArrayView> withPadding(ArrayRef<ArrayView> inputs,
                                   const Padding &padding);

struct Targets {
  /// For each row of logits, the correct class, or -1 if the row does not
  /// count.
  std::vector<int64_t> classes;
  /// Whether each row predicts the label of the next position.
  bool isShifted = false;
};

/// docs/guides/studies.md lists the conventions. Errors are reported as
/// diagnostics.
class BatchArrays {
public:
  /// `extra` holds the batch's other arrays, which the program need not take.
  BatchArrays(func::FuncOp function, ArrayRef<ArrayView> inputs,
              std::vector<NamedArray> extra, const BatchNames &names);

  /// The result is empty if the batch has no mask.
  FailureOr<Padding> findPadding() const;
  /// Fails if an array of shape `rows` could be a mask, but has no known name.
  LogicalResult checkKnown(ArrayRef<int64_t> rows) const;
  FailureOr<Targets> findTargets(ArrayRef<int64_t> rows, int64_t columns) const;
  /// Whether the model is known to predict each next token of its `input_ids`,
  /// and those have the shape `rows`.
  bool predictsNextTokens(ArrayRef<int64_t> rows) const;

  /// A digest of the arrays that are not arguments. It is empty if there are
  /// none.
  std::string digest() const;

private:
  struct MaskRule;

  InFlightDiagnostic fail() const;
  /// Looks an array up by its full path, or by the last component of its path.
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
  /// The value of the module's `rp.labels` attribute, or empty.
  StringRef convention;
  /// First the arguments other than weights, whose positions are in `numbers`,
  /// and then the other arrays.
  std::vector<NamedArray> arrays;
  SmallVector<unsigned> numbers;
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_DATA_BATCHARRAYS_H
