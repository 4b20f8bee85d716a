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
  /// "constant", "whole_numbers", "underflow", "cancellation" or "outlier". A
  /// fault is "fused_scales", "exceeded_scale", "invalid_scale" or
  /// "quantized_router".
  std::string kind;
  OpPlace place;
  std::string text;
  /// The layers that a runtime fuses with the faulty one, which is among them.
  std::vector<std::string> fused = {};
};

/// How far the reference's output moves if one of its layers is replaced by
/// the model's.
struct LayerCost {
  /// The figure by which layers are ranked.
  double figure() const { return divergence.value_or(error); }

  std::string layer;
  /// The layers that had to be replaced along with it. The `peers` are those
  /// among them that have no other measurement.
  std::vector<std::string> measuredWith = {}, peers = {};
  /// Both are infinite if the output is not finite.
  double error = 0;
  std::optional<double> divergence = std::nullopt;
};

/// The model's log-probability of each token of the text, less the reference's.
struct LogProbabilityGap {
  int64_t tokens = 0;
  double mean = 0, meanMagnitude = 0, largestMagnitude = 0;
};

/// One way in which two deployments of a model differ.
struct SettingDifference {
  /// "format" or "accumulator", and where: "weights", "activations", "keys and
  /// values", "attention", "layers with weights" or "other values".
  std::string setting, place;
  /// What each side has there, such as "h100+fast" or "none".
  std::vector<std::string> ofReference = {}, ofModel = {};
  /// The layers in which the two differ so, costliest first if they are ranked.
  std::vector<std::string> layers = {};
  /// The gap from the reference if only this setting is the model's, and if
  /// only this one is not. A gap is a KL divergence, or else an error.
  double alone = 0, without = 0;
  /// The part of the whole gap that it causes. It is empty if that is 0 or not
  /// finite.
  std::optional<double> share = std::nullopt;
};

struct Explanation {
  /// Returns the first layer of `ranking`, or without one, the layer with the
  /// largest `ownError`. Returns null if that figure is 0.
  const LayerExplanation *worstLayer() const;
  /// Returns the measurement of a layer, or null if there is none.
  const LayerCost *costOf(StringRef layer) const;

  /// The relative rise in perplexity that `divergence` implies, on text that
  /// the reference itself would write.
  std::optional<double> perplexityRise() const;

  /// The error of the program's float results. It is infinite if they or the
  /// reference's are not finite.
  Difference difference;
  bool isOutputFinite = true, isReferenceFinite = true;
  /// The mean KL divergence of the predictions from the reference's, if the
  /// settings name the metric `kl`, or if layers are ranked by it.
  std::optional<double> divergence;
  /// Is set with `divergence`, for a language model whose tokens are known.
  std::optional<LogProbabilityGap> logProbabilityGap;
  /// If the reference is the same model with other options, the largest share
  /// first.
  std::vector<SettingDifference> settings;
  /// The layers, in the order in which they run.
  std::vector<LayerExplanation> layers;
  /// `firstNaN` is set if `firstNonFinite` is an infinity and a NaN appears
  /// later.
  std::optional<NonFinite> firstNonFinite, firstNaN;
  /// Is set only if the output is finite, and has a harmful error too.
  std::optional<HiddenDamage> hiddenDamage;
  /// The mistakes in how the model was quantized, costliest first.
  std::vector<Finding> faults;
  std::vector<Finding> findings;
  /// The layers that differ from the reference's, costliest first.
  std::vector<LayerCost> ranking;
  /// The layers that cannot stand in for the reference's, and so have no cost.
  std::vector<std::string> unranked;
  std::vector<MaskResult> masks;
  /// Whether a value that contains a mask was rounded around that mask.
  bool roundingMeetsMask = false;
  /// Whether the program holds quantized values before any rounding.
  bool isQuantized = false;
  bool hasReference = false, interrupted = false;
};

/// A scale for a whole tensor, as a checkpoint's file has it. The program may
/// lack it, because a runtime merges the scales of the layers that it fuses.
struct TensorScale {
  std::string layer, name;
  double value = 0;
  /// The layers that are fused with `layer`, which is among them.
  std::vector<std::string> fused = {};
  /// Whether the runtime uses one such scale for them all, without changing any
  /// codes to suit it.
  bool isShared = false;
  bool isOfInput = false;
  /// Whether codes are divided by `value`, and not multiplied.
  bool isDivisor = false;
  /// Whether the runtime computes with this scale of a weight.
  bool isKept = false;
};

/// A layer whose weight is part of a larger one in the unquantized model, which
/// holds all the experts of a mixture in one array.
struct WeightPart {
  /// `whole` is that array's path, and its shape is [experts, rows, columns].
  std::string layer, whole;
  int64_t expert = 0, firstRow = 0;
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
  /// A reference's own options. Without them, it is not rounded.
  const Settings *settings = nullptr;
  ArrayRef<TensorScale> tensorScales = {};
  ArrayRef<WeightPart> weightParts = {};
};

struct ExplainControl {
  function_ref<bool()> isInterrupted = nullptr;
  /// Whether to measure each layer that differs from the reference's. That
  /// takes a run for each.
  bool ranksLayers = true;
  /// Is called before each of those runs.
  function_ref<void(int64_t done, int64_t total)> onProgress = nullptr;
};

/// Runs `subject` with the roundings in `settings`, and compares it with
/// `reference`. Without a reference, it is compared with itself, unrounded and
/// widened to f32. The modules are modified, and must share a context, in which
/// errors are reported.
FailureOr<Explanation> explain(ProgramAndInputs subject,
                               std::optional<ProgramAndInputs> reference,
                               const Settings &settings,
                               const ExplainControl &control = {});

} // namespace rp

#endif // RP_STUDY_EXPLANATION_H
