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
  /// If the place is an argument with a name, such as a weight, that name.
  std::string argument;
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

/// An op that turns an infinity or a NaN into a finite but wrong value, as a
/// clamp does.
struct HiddenDamage {
  OpPlace place;
  ValuePair result;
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

  /// The relative rise in perplexity that `divergence` implies, on text that
  /// the reference itself would write.
  std::optional<double> perplexityRise() const;

  /// The error of the program's float results. It is infinite if they or the
  /// reference's are not finite.
  Difference difference;
  bool isOutputFinite = true, isReferenceFinite = true;
  /// The mean KL divergence of the predictions from the reference's, if the
  /// settings name the metric `kl`.
  std::optional<double> divergence;
  /// The layers, in the order in which they run.
  std::vector<LayerExplanation> layers;
  /// `firstNaN` is set if `firstNonFinite` is an infinity and a NaN appears
  /// later.
  std::optional<NonFinite> firstNonFinite, firstNaN;
  /// Is set only if the output is finite, and has a harmful error too.
  std::optional<HiddenDamage> hiddenDamage;
  std::vector<Finding> findings;
  std::vector<MaskResult> masks;
  /// Whether a value that contains a mask was rounded around that mask.
  bool roundingMeetsMask = false;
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
