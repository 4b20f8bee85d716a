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
  explicit PaddedElements(const ArrayView &flags);

  bool empty() const { return spans.empty(); }
  bool contains(int64_t element) const;
  /// Returns a copy with zeros at the padding. If there is no padding, it
  /// returns a view that does not own its memory.
  FailureOr<Array> cleared(const ArrayView &array) const;

private:
  /// Half-open ranges of padded elements, in ascending order.
  std::vector<std::pair<int64_t, int64_t>> spans;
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
