#ifndef RP_EXECUTION_EXECUTABLE_H
#define RP_EXECUTION_EXECUTABLE_H

#include "Dialect/RP/Errors.h"
#include "Execution/Array.h"
#include "Execution/World.h"
#include "Pipelines/Pipelines.h"
#include "mlir/IR/BuiltinOps.h"

namespace llvm::orc {
class LLJIT;
} // namespace llvm::orc

namespace rp {

class Collectives;

/// Makes `entry` the module's one public function and returns its type.
FailureOr<FunctionType> selectEntry(ModuleOp module, StringRef entry);

/// Sets how many threads run kernels; by default, one for each core.
void setThreadCount(int threads);
int getThreadCount();
/// Refuses a number of threads that a user cannot mean.
llvm::Error checkThreadCount(int threads);

/// Takes the number and the operands of each `rp.observe.N` call that runs.
using Observer =
    function_ref<void(int64_t, const ArrayView &, const ArrayView &)>;

/// A function of `rp` ops, compiled into this process. Errors are diagnostics
/// in the module's context, which must outlive it.
class Executable {
public:
  /// Consumes the module's ops. Returns null after an error. Collectives run
  /// among the ranks of `world`, which must outlive it. The ranks of `builders`
  /// all compile this program now, and share the work.
  static std::unique_ptr<Executable> compile(ModuleOp module, StringRef entry,
                                             const PipelineOptions &options,
                                             World &world = World::alone(),
                                             World &builders = World::alone());
  ~Executable();

  FunctionType getType() const { return type; }
  FailureOr<SmallVector<Array>> allocateResults() const;

  /// Calls the function. The arrays must have its types and must not overlap
  /// where they are written. Fails if a check does. Calls share one arena, so
  /// they must not run at the same time.
  LogicalResult run(ArrayRef<ArrayView> inputs, ArrayRef<ArrayView> results,
                    Observer observer = nullptr);

private:
  explicit Executable(Location loc);

  Location loc;
  FunctionType type;
  ArrayAttr checks;
  std::unique_ptr<Collectives> collectives;
  Array arena;
  std::unique_ptr<llvm::orc::LLJIT> jit;
  void (*call)(char **) = nullptr;
};

inline SmallVector<ArrayView> viewsOf(ArrayRef<Array> arrays) {
  return {arrays.begin(), arrays.end()};
}

} // namespace rp

#endif // RP_EXECUTION_EXECUTABLE_H
