// Small programs that are cut from a study's, and run once for each batch.

#ifndef RP_LIB_STUDY_CORE_DATA_RESULTPADDING_H
#define RP_LIB_STUDY_CORE_DATA_RESULTPADDING_H

#include "BatchArrays.h"
#include "rp/Execution/Executable.h"

namespace rp {

/// Makes the function return these values, which may be none.
void setResults(func::FuncOp function, ValueRange results);

/// The checks that a program's framework makes of its inputs.
class Requirements {
public:
  /// Takes all checks out of the function, whose calls have been inlined. Most
  /// formats would fail the others, which is no news.
  static FailureOr<Requirements> takeFrom(func::FuncOp function);
  LogicalResult check(ArrayRef<ArrayView> inputs) const;

private:
  std::shared_ptr<Executable> program;
};

/// The elements of an array that are padding.
class PaddedElements {
public:
  PaddedElements() = default;
  explicit PaddedElements(const ArrayView &flags);

  bool empty() const { return spans.empty(); }
  bool contains(int64_t element) const;
  /// A copy with zeros at the padding. Without any, it shares the array's
  /// memory, and does not own it.
  FailureOr<Array> cleared(const ArrayView &array) const;

private:
  /// The first of each run of them, and the one after it.
  std::vector<std::pair<int64_t, int64_t>> spans;
};

/// Tells the padding of a function's results.
class ResultPadding {
public:
  FailureOr<std::vector<PaddedElements>> find(func::FuncOp function,
                                              ArrayRef<ArrayView> inputs,
                                              const Padding &padding);

private:
  struct Program {
    std::unique_ptr<Executable> executable;
    /// The results that it has flags for.
    SmallVector<size_t> results;
  };
  /// By `layoutOf`.
  llvm::StringMap<Program> programs;
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_DATA_RESULTPADDING_H
