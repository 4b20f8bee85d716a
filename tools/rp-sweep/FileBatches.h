// Reads a study's batches from files, one file for each batch.

#ifndef RP_TOOLS_RP_SWEEP_FILEBATCHES_H
#define RP_TOOLS_RP_SWEEP_FILEBATCHES_H

#include "rp/Execution/Arguments.h"
#include "rp/Study/StudySetup.h"

namespace rp {

/// Each file supplies the arguments that `fixed` lacks. If `fixed` has all
/// arguments, a file replaces those that are neither weights nor carried.
class FileBatches : public Batches {
public:
  /// The weights of `module` must have been marked.
  FileBatches(ModuleOp module, const StudySetup &setup, ArrayRef<Array> fixed,
              std::vector<std::string> paths, bool mayCast);

  std::optional<int64_t> count() override { return std::ssize(paths); }
  FailureOr<bool> seek(int64_t number) override;
  OwningOpRef<ModuleOp> program() override { return module.clone(); }
  FailureOr<SmallVector<ArrayView>> inputs(FunctionType type) override;

private:
  ModuleOp module;
  ArrayRef<Array> fixed;
  std::vector<std::string> paths;
  bool mayCast;
  /// The parameters that a file may supply, and their positions.
  SmallVector<Parameter> parameters;
  SmallVector<size_t> numbers;
  int64_t current = 0;
  SmallVector<Array> read;
};

} // namespace rp

#endif // RP_TOOLS_RP_SWEEP_FILEBATCHES_H
