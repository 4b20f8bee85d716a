// Fits the layers that read one input.

#ifndef RP_LIB_STUDY_FIT_GROUPFIT_H
#define RP_LIB_STUDY_FIT_GROUPFIT_H

#include "LinearLayers.h"
#include "MatrixFit.h"
#include "ModelWeights.h"
#include "Moments.h"

namespace rp {

/// Their weights are the rows of one matrix. Runtimes fuse such layers, so
/// neighbours of one format share any scale that covers a whole tensor.
class GroupFit {
public:
  GroupFit(const LayerGroup &group, const FitMethods &methods,
           Routines &routines, ModelWeights &weights, FitClient &client)
      : layers(group.layers), methods(methods), routines(routines),
        weights(weights), client(client) {}

  /// Takes the results of an earlier run, if it has fitted all the layers.
  FailureOr<bool> recall();
  /// Sets `matrix`, and refuses weights that are not finite.
  LogicalResult readWeights();
  /// Without tokens in `moments`, it rounds to nearest.
  LogicalResult solve(const Moments &moments);

  Array matrix;

private:
  /// The numbers of the layers that are rounded as one matrix.
  std::vector<SmallVector<size_t>> findFused() const;
  int64_t firstRowOf(size_t layer) const;
  LogicalResult roundLayers(ArrayRef<size_t> numbers, MatrixProblem problem);
  LogicalResult hand(const LinearLayer &layer, const MatrixCodes &all,
                     int64_t firstRow);
  LogicalResult note(const Twine &text);

  ArrayRef<LinearLayer> layers;
  const FitMethods &methods;
  Routines &routines;
  ModelWeights &weights;
  FitClient &client;
};

/// Reports an error that names the layer, unless its inputs were all finite.
LogicalResult checkInputs(const Moments &moments, const LinearLayer &layer);

} // namespace rp

#endif // RP_LIB_STUDY_FIT_GROUPFIT_H
