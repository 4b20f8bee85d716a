#ifndef RP_TOOLS_COMMON_DRIVER_H
#define RP_TOOLS_COMMON_DRIVER_H

#include "Execution/Arguments.h"
#include "Execution/Executable.h"
#include "Import/Import.h"
#include "mlir/IR/Diagnostics.h"
#include "llvm/Support/CommandLine.h"

namespace rp {

/// `--precision-model`
struct PrecisionModelFlag : llvm::cl::opt<PrecisionModel> {
  explicit PrecisionModelFlag(llvm::cl::OptionCategory &category);
};

/// What the tools that run a program share: their flags, and the way from a
/// file to a module and its inputs.
class Driver {
public:
  Driver();

  /// Parses the command line; a tool's own flags must exist by now, in
  /// `category`.
  void parseCommandLine(int argc, char **argv, StringRef overview);

  /// Runs a tool's `work` on each rank that `mpirun` started, or on this
  /// process alone. If it fails on one, it fails on all.
  LogicalResult onEveryRank(function_ref<LogicalResult()> work);
  /// `path` with this process's rank in place of `{rank}`.
  std::string forRank(StringRef path) const;
  static bool isPerRank(StringRef path) { return path.contains(rankMarker); }
  /// Whether this rank writes to `path`: its own, or one that the first takes.
  bool writes(StringRef path) const {
    return world->rank == 0 || isPerRank(path);
  }

  /// The files that this rank writes for `paths`, among which an empty one is
  /// none.
  std::vector<std::string> filesFor(ArrayRef<std::string> paths) const;
  /// Says now if one of `files` could not be written.
  LogicalResult checkWritable(ArrayRef<std::string> files);

  LogicalResult readProgram();
  /// Imports the program, selects its entry and sets `entryType`.
  OwningOpRef<ModuleOp> importProgram();
  FailureOr<SmallVector<Array>> readInputs();

  PipelineOptions pipelineOptions() const {
    return {cpu, seed, optimize, verifyEach};
  }
  LogicalResult report(llvm::Error error) {
    return rp::report(&context, std::move(error));
  }
  InFlightDiagnostic fail() { return emitError(UnknownLoc::get(&context)); }

  llvm::cl::OptionCategory category{"Options"};
  llvm::cl::opt<std::string> file, entry, sites, accumulate, cpu;
  llvm::cl::list<std::string> inputs;
  PrecisionModelFlag model;
  llvm::cl::opt<uint64_t> seed;
  llvm::cl::opt<int> threads;
  llvm::cl::opt<bool> optimize, verifyEach, castInputs;

  MLIRContext context;
  std::unique_ptr<World> world = std::make_unique<World>();
  FunctionType entryType;

private:
  static constexpr StringLiteral rankMarker = "{rank}";

  SmallVector<Parameter> parameters;
  std::string hoistingAdvice;
  std::string firstError;
  llvm::SourceMgr source;
  std::optional<SourceMgrDiagnosticHandler> diagnostics;
  std::optional<ScopedDiagnosticHandler> placeless;
};

/// A tool that rounds the program to one format.
class RoundingDriver : public Driver {
public:
  /// Imports the program, and applies `--round` and `--accumulate`.
  OwningOpRef<ModuleOp> importRounded();

private:
  llvm::cl::opt<std::string> round{
      "round", llvm::cl::desc("Round to this format"),
      llvm::cl::value_desc("format"), llvm::cl::cat(category)};
};

} // namespace rp

#endif // RP_TOOLS_COMMON_DRIVER_H
