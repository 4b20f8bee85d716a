// Keeps a study's large arrays on the device that runs its programs, and
// compares them there.

#ifndef RP_LIB_STUDY_CORE_DATA_DEVICEARRAYS_H
#define RP_LIB_STUDY_CORE_DATA_DEVICEARRAYS_H

#include "../Metrics/Statistics.h"

#include "rp/Dialect/RP/Building.h"
#include "rp/Execution/Executable.h"
#include "rp/Execution/Gpu.h"

namespace rp {

/// On the CPU nothing is copied. A GPU must give the same figures as the CPU.
class DeviceArrays {
public:
  explicit DeviceArrays(MLIRContext *context) : context(context) {}
  LogicalResult open(const PipelineOptions &pipeline);

  /// Puts a batch's arguments on the device. Those that equal the previous
  /// batch's, such as weights, are not uploaded again.
  FailureOr<SmallVector<ArrayView>> place(ArrayRef<ArrayView> given);
  /// Allocates results that only the methods below can read.
  FailureOr<SmallVector<Array>> allocate(TypeRange types);
  /// Copies such results to the host.
  FailureOr<SmallVector<Array>> fetch(ArrayRef<Array> results);

  /// `reference` must be on the host, and must not change until the next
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
