// Finds which elements of a program's results are padding.

#ifndef RP_LIB_STUDY_CORE_DATA_RESULTPADDING_H
#define RP_LIB_STUDY_CORE_DATA_RESULTPADDING_H

#include "BatchArrays.h"
#include "rp/Execution/Executable.h"

namespace rp {

/// The elements of an array that are padding.
class PaddedElements {
public:
  PaddedElements() = default;
  /// Each flag stands for `width` adjacent elements.
  explicit PaddedElements(const ArrayView &flags, int64_t width = 1);

  bool empty() const { return spans.empty(); }
  bool contains(int64_t element) const;
  /// Whether only a part of some row of this length is padding.
  bool splitsRows(int64_t length) const;
  /// Returns a copy with zeros at the padding. If there is no padding, it
  /// returns a view that does not own its memory. `array` may be the part of
  /// the whole that starts at the element `offset`.
  FailureOr<Array> cleared(const ArrayView &array, int64_t offset = 0) const;

private:
  /// A half-open range of padded elements.
  using Span = std::pair<int64_t, int64_t>;

  /// The spans that meet the elements from `first` to `end`.
  ArrayRef<Span> spansIn(int64_t first, int64_t end) const;

  /// In ascending order.
  std::vector<Span> spans;
};

/// Compiles and runs a small program that computes the padding of a function's
/// results.
class ResultPadding {
public:
  FailureOr<std::vector<PaddedElements>> find(func::FuncOp function,
                                              ArrayRef<ArrayView> inputs,
                                              const Padding &padding);

private:
  struct Program {
    std::unique_ptr<Executable> executable;
    /// The positions of the results that the program returns flags for.
    SmallVector<size_t> results;
  };
  /// Keyed by `layoutOf`.
  llvm::StringMap<Program> programs;
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_DATA_RESULTPADDING_H
