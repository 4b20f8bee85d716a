// Fits a model's quantized weights to calibration batches.

#ifndef RP_STUDY_FIT_H
#define RP_STUDY_FIT_H

#include "rp/Formats/Recipe.h"
#include "rp/Study/Batches.h"

#include "llvm/ADT/StringSet.h"

namespace rp {

/// The steps of a fit, in the order in which they run.
struct FitMethods {
  /// Without names, it gives the default.
  static llvm::Expected<FitMethods> parse(ArrayRef<std::string> names);

  enum class Smoothing { AWQ, SmoothQuant };
  SmallVector<Smoothing> smoothings;
  bool clips = false, usesGPTQ = false;

  bool isNearest() const { return smoothings.empty() && !clips && !usesGPTQ; }
};

/// A product with a weight matrix that the recipe rounds.
struct PlannedLayer {
  /// The layer's name, and that of the program's argument.
  std::string name, weight;
  /// The numbers of outputs and of inputs.
  int64_t rows, columns;
  /// Whether the argument has a row for each input.
  bool isTransposed;
  Format format;
  Recipe::Choice inputFormat;
};

/// What a recipe does to a model.
struct FitPlan {
  std::vector<PlannedLayer> layers;
  /// The layers whose rounded weight is no plain matrix, as in a convolution.
  std::vector<std::string> otherLayers;
  /// The id and the format of each site that rounds keys or values for a cache.
  struct CacheSite {
    std::string id, layer;
    bool isKeys;
    Format format;
  };
  std::vector<CacheSite> cacheSites;
};

/// The format of a weight's codes. As in `rp.quantize`, fixed-point codes are
/// integers, and codes with a zero point are stored with a sign.
Format codeFormatOf(const Format &format);

/// A weight as `(codes - zeroPoints) * scales`, with a row for each output.
struct FittedWeight {
  /// The bytes that `rp.pack` gives, or f32 for a format that it does not take.
  /// Codes and zero points are signed.
  Array codes;
  /// In f32, for each group. Without zero points, the second has no type.
  Array scales, zeroPoints;
  /// For NVFP4, the magnitude from which the global scale follows.
  float amax = 0;
};

/// What the caller of a fit decides, and what it is told. Each method may fail.
/// A weight has the name of its argument.
class FitClient {
public:
  virtual ~FitClient() = default;

  struct Consent {
    /// The weights to fit, and those that may take factors.
    llvm::StringSet<> fitted, changeable;
  };
  virtual FailureOr<Consent> review(const FitPlan &plan) = 0;
  /// Says that all the batches have been read. Two fits with equal digests have
  /// equal results.
  virtual LogicalResult begin(StringRef digest) = 0;

  /// If an earlier run has fitted this weight, writes its decoded values.
  virtual FailureOr<bool> recall(StringRef weight, const ArrayView &values) = 0;
  virtual LogicalResult takeWeight(StringRef weight,
                                   const FittedWeight &fitted) = 0;
  /// A weight that is not quantized has taken a factor.
  virtual LogicalResult takeChanged(StringRef weight, const Array &values) = 0;
  /// The least and the greatest value of a weight's input, if that gets a
  /// static scale.
  virtual LogicalResult takeRange(StringRef weight, float low, float high) = 0;

  /// Something that the user should know about a layer.
  virtual LogicalResult note(StringRef layer, StringRef text) = 0;
  /// Fails to stop the fit.
  virtual LogicalResult progress(StringRef stage, int64_t done,
                                 int64_t total) = 0;
};

/// Reads each batch once. Errors are reported as diagnostics in the batches'
/// context. docs/guides/fitting.md describes the methods.
LogicalResult fit(Batches &batches, const Recipe &recipe,
                  const FitMethods &methods, const Settings &settings,
                  FitClient &client);

} // namespace rp

#endif // RP_STUDY_FIT_H
