// Finds a program's products with weight matrices.

#ifndef RP_LIB_STUDY_FIT_LINEARLAYERS_H
#define RP_LIB_STUDY_FIT_LINEARLAYERS_H

#include "rp/Dialect/RP/RPOps.h"
#include "rp/Study/Fit.h"

namespace rp {

/// A dot of a matrix that is a weight argument with the rows of a tensor.
struct Product {
  static std::optional<Product> of(Operation *op);

  OpOperand &input() const { return dot->getOpOperand(1 - weightSide); }
  /// The argument's dimension that is summed.
  int64_t summedDim() const { return isTransposed ? 0 : 1; }

  Operation *dot;
  unsigned weightSide;
  BlockArgument weight;
  /// Whether the argument has a row for each input.
  bool isTransposed;
};

struct LinearLayer : PlannedLayer {
  Product product;
};

/// What a recipe does to one program.
struct ProgramPlan {
  /// Refuses a recipe whose roundings a model with fitted weights cannot hold.
  static FailureOr<ProgramPlan> make(ModuleOp module, const Recipe &recipe);

  FitPlan summary;
  /// In program order. A layer that is called twice is here twice.
  std::vector<LinearLayer> calls;
};

/// The layers that read one tensor.
struct LayerGroup {
  std::vector<LinearLayer> layers;
  /// It has the order of elements of the layers' inputs.
  Value input;
};

/// Groups the first call of each weight, in program order.
std::vector<LayerGroup> groupLayers(ArrayRef<LinearLayer> calls);

} // namespace rp

#endif // RP_LIB_STUDY_FIT_LINEARLAYERS_H
