// Where one way of rounding a program goes wrong: by layer, and by op.

#ifndef RP_STUDY_EXPLANATION_H
#define RP_STUDY_EXPLANATION_H

#include "rp/Study/Study.h"

// docs/explain.md defines each figure.
namespace rp {

struct OpPlace {
  /// Such as "add"; the framework's name for it; its layer; and "file:line".
  std::string op, name, layer, source;
};

struct OutlierChannel {
  int64_t channel = 0;
  /// Its largest magnitude, over the median channel's.
  double ratio = 0;
};

struct LayerExplanation {
  std::string layer;
  /// At its output: with everything rounded, and with its own ops alone.
  std::optional<double> error, ownError;
  /// Its op that adds most to the error.
  std::optional<OpPlace> worstOp;
  /// Of the reference's output, and what the rounded one lost of that.
  RangeProfile range;
  /// The format that it rounds to or computes in, if that is narrow.
  std::optional<Format> format;
  /// Of its output, and of what its first contraction takes.
  std::vector<OutlierChannel> outliers, inputOutliers;
};

/// A number of the rounded program, and the reference's in its place.
struct ValuePair {
  double value = 0, reference = 0;
};

struct NonFinite {
  OpPlace place;
  std::string cause;
  std::vector<int64_t> index;
  ValuePair result;
  /// For each float operand, the element that went in; or its largest, if many
  /// did.
  std::vector<ValuePair> operands;
  /// After an overflow, the largest magnitude that did not fit.
  std::optional<double> largest;
};

struct Finding {
  /// "constant", "whole_numbers", "underflow", "cancellation" or "outlier".
  std::string kind;
  OpPlace place;
  std::string text;
};

struct Explanation {
  /// The layer with the largest error of its own; null if none has any.
  const LayerExplanation *worstLayer() const;

  /// Of the program's float results.
  Difference difference;
  /// In running order.
  std::vector<LayerExplanation> layers;
  /// The second is there if the first is an infinity, and a NaN follows.
  std::optional<NonFinite> firstNonFinite, firstNaN;
  std::vector<Finding> findings;
  std::vector<MaskResult> masks;
  bool hasReference = false, interrupted = false;
};

struct ProgramAndInputs {
  ModuleOp module;
  ArrayRef<ArrayView> inputs;
  /// As `Batches::labels` gives them.
  ArrayRef<NamedArray> labels = {};
  /// Whether a reference is just the subject traced in f32, for the constants
  /// that its framework rounded while it traced.
  bool givesConstantsAlone = false;
};

/// Runs `subject` as `settings` round it, beside `reference` or else itself
/// unrounded and widened to f32. It changes the modules, which must be of one
/// context. Errors are diagnostics there.
FailureOr<Explanation> explain(ProgramAndInputs subject,
                               std::optional<ProgramAndInputs> reference,
                               const Settings &settings,
                               function_ref<bool()> isInterrupted = nullptr);

} // namespace rp

#endif // RP_STUDY_EXPLANATION_H
