// Compares a model's weights with the reference's, layer by layer.

#ifndef RP_LIB_STUDY_EXPLAIN_QUANTIZED_WEIGHTCOMPARISON_H
#define RP_LIB_STUDY_EXPLAIN_QUANTIZED_WEIGHTCOMPARISON_H

#include "WeightProbe.h"

#include "rp/Study/Explanation.h"

namespace rp {

/// Builds `weight`, which stands for this use, as a matrix with a row for each
/// output or token.
Value asMatrix(TensorBuilder &b, Value weight, OpOperand &use);

/// The reference's form of one of the model's weights.
struct Counterpart {
  /// Builds it in f32, as `asMatrix` would.
  Value asMatrix(WeightProbe &probe, const ModelView &reference) const;

  /// It is either a use of `weight`, or `rows` rows of a part of it.
  Value weight;
  OpOperand *use = nullptr;
  const WeightPart *part = nullptr;
  int64_t rows = 0;
};

/// AWQ and SmoothQuant divide each channel of one layer's output by a factor,
/// and multiply the next layer's weights by the same. The model then computes
/// what it did before, but the values between the two layers are no longer
/// comparable with the reference's. This class finds such layers.
struct WeightComparison {
  static FailureOr<WeightComparison> of(const ModelView &model,
                                        const ModelView &reference,
                                        ArrayRef<WeightPart> parts,
                                        const PipelineOptions &pipeline);

  /// The values of `model` from the rescaled layers up to the weights that undo
  /// the rescaling, and the arguments that those layers read.
  DenseSet<Value> rescaledValues(const ModelView &model) const;

  /// Has an entry for each use of a weight that the reference has too.
  DenseMap<OpOperand *, Counterpart> counterparts;
  /// The layers whose weights differ by more than a cast to their type.
  llvm::StringSet<> differing;
  /// The layers whose output channels were rescaled.
  llvm::StringSet<> rescaled;
  /// The relative error that each layer's weights have, apart from the
  /// rescaling that it takes part in.
  llvm::StringMap<double> errors;
  /// The one factor by which the reference's weights come closest to them.
  llvm::StringMap<double> factors;
};

} // namespace rp

#endif // RP_LIB_STUDY_EXPLAIN_QUANTIZED_WEIGHTCOMPARISON_H
