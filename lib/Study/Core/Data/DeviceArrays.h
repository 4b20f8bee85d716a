// Keeps a study's large arrays where its programs run, and compares them there.

#ifndef RP_LIB_STUDY_CORE_DATA_DEVICEARRAYS_H
#define RP_LIB_STUDY_CORE_DATA_DEVICEARRAYS_H

#include "../Metrics/Statistics.h"

#include "rp/Dialect/RP/Building.h"
#include "rp/Execution/Executable.h"
#include "rp/Execution/Gpu.h"

namespace rp {

/// On the CPU, all stays where it is. A GPU gives the same figures.
class Workbench {
public:
  explicit Workbench(MLIRContext *context) : context(context) {}
  LogicalResult open(const PipelineOptions &pipeline);

  /// The arguments, for all runs on a batch. A GPU keeps those that are as in
  /// the batch before, as weights are.
  FailureOr<SmallVector<ArrayView>> place(ArrayRef<ArrayView> given);
  /// Room for results that only the methods below will read.
  FailureOr<SmallVector<Array>> allocate(TypeRange types);
  /// Those results on the host.
  FailureOr<SmallVector<Array>> fetch(ArrayRef<Array> results);

  /// Each reference lies on the host, and stays as it is until the next
  /// `place`.
  FailureOr<Distance> distanceOf(const Array &result, const Array &reference);
  FailureOr<int64_t> countAgreements(const Array &result,
                                     const Array &reference);

private:
  using Body = SmallVector<Value> (*)(TensorBuilder &, Value, Value);

  bool isOnGpu(const Array &array) const { return gpu && gpu->holds(array); }
  FailureOr<SmallVector<Array>> runOnGpu(Body body, const Array &result,
                                         const Array &reference);

  MLIRContext *context;
  PipelineOptions options;
  std::shared_ptr<Gpu> gpu;
  /// Each argument's digest and copy.
  std::vector<std::pair<std::string, Array>> arguments;
  DenseMap<const char *, Array> references;
  DenseMap<std::pair<void *, Type>, std::unique_ptr<Executable>> programs;
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_DATA_DEVICEARRAYS_H
