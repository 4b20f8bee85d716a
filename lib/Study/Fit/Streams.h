// Runs all the calibration batches through a model, one stage at a time.

#ifndef RP_LIB_STUDY_FIT_STREAMS_H
#define RP_LIB_STUDY_FIT_STREAMS_H

#include "CutProgram.h"
#include "ModelWeights.h"
#include "Moments.h"
#include "Scratch.h"

#include <deque>

namespace rp {

/// Each batch has two streams of activations: in the model as it has been
/// fitted so far, and in the unquantized model. They wait in a temporary file.
class Streams {
public:
  Streams(Routines &routines, ModelWeights &weights)
      : routines(routines), weights(weights) {}

  /// Reads the batches. It calls `plan` on each new program, for the layers to
  /// fit.
  LogicalResult
  read(Batches &batches, const Settings &settings,
       function_ref<FailureOr<std::vector<LinearLayer>>(ModuleOp)> plan,
       function_ref<LogicalResult(int64_t)> onBatch);

  const CutProgram &firstProgram() const { return shapes.front().program; }
  /// Runs the stage on each batch, and adds its group's inputs to `moments`, if
  /// there are any. With `withIdeal`, the unquantized stream runs too. A pass
  /// must run the stages in order, and after the last one another can begin.
  /// Until `roundsInputs` is set, no layer rounds its input.
  LogicalResult advance(size_t stage, bool withIdeal, Moments *moments);

  bool roundsInputs = false;
  /// Identifies the programs, their weights and the batches.
  std::string digest;

private:
  using Places = DenseMap<Value, Scratch::Place>;
  /// The program for the batches of one shape, and its weights.
  struct Shape {
    std::string key;
    CutProgram program;
    DenseMap<Value, ArrayView> weights;
  };
  struct Batch {
    Shape *shape;
    Places arguments;
    std::array<Places, 2> streams;
  };
  class StageRun;

  LogicalResult addBatch(Shape &shape, ArrayRef<ArrayView> inputs);

  Routines &routines;
  ModelWeights &weights;
  Scratch scratch;
  std::deque<Shape> shapes;
  std::vector<Batch> all;
};

} // namespace rp

#endif // RP_LIB_STUDY_FIT_STREAMS_H
