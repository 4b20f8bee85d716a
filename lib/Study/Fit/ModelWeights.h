// A model's weights, as a fit changes them.

#ifndef RP_LIB_STUDY_FIT_MODELWEIGHTS_H
#define RP_LIB_STUDY_FIT_MODELWEIGHTS_H

#include "Routines.h"

#include <map>

namespace rp {

/// It knows the weights by their arguments' names. The model's own are never
/// written, and a weight that has factors is computed whenever it is read.
class ModelWeights {
public:
  explicit ModelWeights(Routines &routines) : routines(routines) {}

  /// Replaces the weight w by `(w + offset) * factors - offset`, with a factor
  /// for each position along `dim`.
  void scale(StringRef name, int64_t dim, ArrayRef<float> factors,
             double offset = 0);
  /// The weight in the model's own layout and type. With `isFitted`, it has its
  /// quantized values if there are any yet.
  FailureOr<Array> get(StringRef name, const ArrayView &original,
                       bool isFitted);
  FailureOr<Array> get(StringRef name) {
    return get(name, originals.at(name), /*isFitted=*/false);
  }
  /// The unquantized weight in f32, with a row for each output.
  FailureOr<Array> matrixOf(StringRef name, bool isTransposed);
  /// Takes quantized values in that form.
  LogicalResult setFitted(StringRef name, bool isTransposed,
                          const ArrayView &matrix);

  struct Factors {
    std::array<std::vector<float>, 2> along;
    double offset = 0;
  };
  llvm::StringMap<ArrayView> originals;
  std::map<std::string, Factors, std::less<>> scaled;
  llvm::StringMap<Array> fitted;

private:
  Routines &routines;
};

} // namespace rp

#endif // RP_LIB_STUDY_FIT_MODELWEIGHTS_H
