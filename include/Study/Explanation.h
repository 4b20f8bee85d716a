// Finds the layer and the op at which a rounded program goes wrong.

#ifndef RP_STUDY_EXPLANATION_H
#define RP_STUDY_EXPLANATION_H

#include "rp/Study/Batches.h"
#include "rp/Study/Measurements.h"

// docs/guides/explain.md defines each figure.
namespace rp {

struct OpPlace {
  /// The op's kind, such as "add"; its name in the framework; its layer; and
  /// its "file:line".
  std::string op, name, layer, source;
};

struct OutlierChannel {
  int64_t channel = 0;
  /// The channel's largest magnitude, divided by that of the median channel.
  double ratio = 0;
};

struct LayerExplanation {
  std::string layer;
  /// The error at the layer's output: with the whole program rounded, and with
  /// only this layer rounded.
  std::optional<double> error, ownError;
  /// The op in the layer that adds the most error.
  std::optional<OpPlace> worstOp;
  /// The range of the layer's unrounded output, and how much of it rounding
  /// lost.
  RangeProfile range;
  /// The format that the layer rounds to or computes in, if it is narrower than
  /// f32.
  std::optional<Format> format;
  /// The outliers in the layer's output, and in the input of its first
  /// contraction.
  std::vector<OutlierChannel> outliers, inputOutliers;
};

/// A value in the rounded program, and the same value in the reference.
struct ValuePair {
  double value = 0, reference = 0;
};

struct NonFinite {
  OpPlace place;
  std::string cause;
  std::vector<int64_t> index;
  ValuePair result;
  /// For each float operand, the element that led to the result. If many
  /// elements did, it is the largest.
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
  /// Returns the layer with the largest `ownError`, or null if all are 0.
  const LayerExplanation *worstLayer() const;

  /// The error of the program's float results.
  Difference difference;
  /// The layers, in the order in which they run.
  std::vector<LayerExplanation> layers;
  /// `firstNaN` is set if `firstNonFinite` is an infinity and a NaN appears
  /// later.
  std::optional<NonFinite> firstNonFinite, firstNaN;
  std::vector<Finding> findings;
  std::vector<MaskResult> masks;
  bool hasReference = false, interrupted = false;
};

struct ProgramAndInputs {
  ModuleOp module;
  ArrayRef<ArrayView> inputs;
  /// The arrays that may be masks, as from `Batches::labels`.
  ArrayRef<NamedArray> labels = {};
  /// Whether this reference is only the subject traced in f32. It then supplies
  /// the true values of the constants that the framework rounded while tracing,
  /// and nothing else.
  bool suppliesConstantsOnly = false;
};

/// Runs `subject` with the roundings in `settings`, and compares it with
/// `reference`. Without a reference, it is compared with itself, unrounded and
/// widened to f32. The modules are modified, and must share a context, in which
/// errors are reported.
FailureOr<Explanation> explain(ProgramAndInputs subject,
                               std::optional<ProgramAndInputs> reference,
                               const Settings &settings,
                               function_ref<bool()> isInterrupted = nullptr);

} // namespace rp

#endif // RP_STUDY_EXPLANATION_H
