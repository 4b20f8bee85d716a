// Finds where a factor for each channel can move from one weight to others.

#ifndef RP_LIB_STUDY_FIT_FOLDS_H
#define RP_LIB_STUDY_FIT_FOLDS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "rp/Support/LLVM.h"
#include "llvm/ADT/StringSet.h"

namespace rp {

/// The program computes the same if each channel of the sources is divided by a
/// positive factor, and each column of the sinks is multiplied by its
/// channel's.
struct Fold {
  /// A norm's or a layer's weight, or its bias. The program adds `offset` to
  /// it.
  struct Source {
    std::string weight;
    int64_t dim;
    double offset = 0;
  };
  /// A matrix whose input has these channels. A column with -1 has no factor.
  struct Sink {
    std::string weight;
    int64_t dim;
    std::vector<int32_t> channels;
  };

  int64_t channels;
  std::vector<Source> sources;
  std::vector<Sink> sinks;
};

/// Only the `changeable` weights take part, and no weight is a sink twice. With
/// `keepsCache`, no factor passes through the values of attention.
std::vector<Fold> findFolds(func::FuncOp function,
                            const llvm::StringSet<> &changeable,
                            bool keepsCache);

} // namespace rp

#endif // RP_LIB_STUDY_FIT_FOLDS_H
