// The data that a study runs on.

#ifndef RP_STUDY_BATCHES_H
#define RP_STUDY_BATCHES_H

#include "mlir/IR/BuiltinOps.h"
#include "rp/Arrays/Array.h"
#include "rp/Pipelines/Options.h"

namespace rp {

/// A contribution to a mean: `count` values that add up to `sum`.
struct Score {
  Score &operator+=(Score other) {
    return *this = {sum + other.sum, count + other.count};
  }

  double sum = 0, count = 1;
};

/// An array in a batch, such as `labels`. The program need not take it as an
/// argument.
struct NamedArray {
  std::string name;
  ArrayView array;
};

/// The names of a batch's mask and labels, for batches that follow no known
/// convention.
struct BatchNames {
  static BatchNames from(const Settings &settings) {
    return {settings.maskName, settings.paddingName, settings.labelName,
            settings.isGiven("label-shift") ? std::optional(settings.labelShift)
                                            : std::nullopt};
  }

  std::string mask = "", padding = "", labels = "";
  std::optional<int> labelShift = std::nullopt;
};

/// Supplies a study with one batch at a time. Batches may differ in shape, and
/// each shape has its own program. Errors are reported as diagnostics in
/// `context`.
class Batches {
public:
  explicit Batches(MLIRContext *context) : context(context) {}
  virtual ~Batches() = default;

  /// The number of batches, if it is known without reading them.
  virtual std::optional<int64_t> count() = 0;
  /// Makes batch `number` the current one, or returns false if it does not
  /// exist. A study returns to an earlier batch only to search, to carry state,
  /// or if `count` is 1.
  virtual FailureOr<bool> seek(int64_t number) = 0;

  /// Whether these batches have the two methods below. If so, a study may run
  /// a large model on several batches at once.
  virtual bool canHoldInputs() const { return false; }
  /// From now on, `seek` can return to the current batch and to later ones. All
  /// `inputs` then stay valid until `releaseInputs`.
  virtual LogicalResult holdInputs() { return failure(); }
  virtual void releaseInputs() {}

  /// Keeps the last `inputs` valid for as long as these batches live. A fit
  /// needs this, unless the weights outlive the batches anyway.
  virtual void keepInputs() {}

  /// A number that is equal for all batches that share a program.
  virtual FailureOr<int64_t> shape() { return 0; }
  /// Returns a copy of the current batch's program, or null after an error.
  virtual OwningOpRef<ModuleOp> program() = 0;
  /// The program's arguments. They stay valid until the next `seek`.
  virtual FailureOr<SmallVector<ArrayView>> inputs(FunctionType type) = 0;
  /// The batch's arrays that may be labels or masks. They stay valid until the
  /// next `seek`.
  virtual FailureOr<std::vector<NamedArray>> labels() {
    return std::vector<NamedArray>();
  }
  /// A digest of the custom metrics and of the current batch, as they see it.
  virtual FailureOr<std::string> metricDigest() { return std::string(); }
  /// Applies the custom metric with this `Metric::function` to the current
  /// batch's `outputs`. `reference` holds the results of the study's reference,
  /// whose program may be another.
  virtual FailureOr<Score> score(size_t function, ArrayRef<Array> outputs,
                                 ArrayRef<Array> reference) {
    return LogicalResult(
        emitError(UnknownLoc::get(context),
                  "these batches do not define a custom metric"));
  }

  MLIRContext *context;
};

} // namespace rp

#endif // RP_STUDY_BATCHES_H
