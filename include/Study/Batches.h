// The data that a study runs on.

#ifndef RP_STUDY_BATCHES_H
#define RP_STUDY_BATCHES_H

#include "mlir/IR/BuiltinOps.h"
#include "rp/Arrays/Array.h"
#include "rp/Pipelines/Options.h"

namespace rp {

/// A part of a mean: `count` values add up to `sum`.
struct Score {
  double sum = 0, count = 1;
};

/// An array of a batch, such as its `labels`, whether the program takes it or
/// not.
struct NamedArray {
  std::string name;
  ArrayView array;
};

/// What the user has said of a batch's arrays, where they follow no convention.
struct BatchNames {
  static BatchNames from(const Settings &settings) {
    return {settings.maskName, settings.paddingName, settings.labelName,
            settings.isGiven("label-shift") ? std::optional(settings.labelShift)
                                            : std::nullopt};
  }

  std::string mask = "", padding = "", labels = "";
  std::optional<int> labelShift = std::nullopt;
};

/// Gives a study one batch at a time. Batches may differ in shape, and then
/// have programs of their own. Errors are diagnostics in `context`.
class Batches {
public:
  explicit Batches(MLIRContext *context) : context(context) {}
  virtual ~Batches() = default;

  /// How many there are, if that is known without reading them.
  virtual std::optional<int64_t> count() = 0;
  /// Moves to the batch of this number; false if there are not so many. A study
  /// goes back only to search or to carry state, or if `count` is 1.
  virtual FailureOr<bool> seek(int64_t number) = 0;

  /// Equal for the batches that one program serves.
  virtual FailureOr<int64_t> shape() { return 0; }
  /// A copy of this batch's program; null after an error.
  virtual OwningOpRef<ModuleOp> program() = 0;
  /// Its arguments, which last until the next `seek`.
  virtual FailureOr<SmallVector<ArrayView>> inputs(FunctionType type) = 0;
  /// The arrays in the batch that may be labels or masks, which last as long.
  virtual FailureOr<std::vector<NamedArray>> labels() {
    return std::vector<NamedArray>();
  }
  /// Equal for equal batches under one metric of the user's.
  virtual FailureOr<std::string> metricDigest() { return std::string(); }
  /// The user's own metric of this batch's `outputs`.
  virtual FailureOr<Score> score(ArrayRef<Array> outputs,
                                 ArrayRef<Array> reference) {
    return LogicalResult(
        emitError(UnknownLoc::get(context), "these batches have no metric"));
  }

  MLIRContext *context;
};

} // namespace rp

#endif // RP_STUDY_BATCHES_H
