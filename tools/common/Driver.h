// Code shared by the tools that run a program.

#ifndef RP_TOOLS_COMMON_DRIVER_H
#define RP_TOOLS_COMMON_DRIVER_H

#include "Flags.h"

#include "mlir/IR/Diagnostics.h"
#include "rp/Execution/Arguments.h"
#include "rp/Execution/Executable.h"
#include "rp/Import/Import.h"
#include "llvm/Support/CommandLine.h"

namespace rp {

/// The base class of those tools. It defines their common flags, and loads the
/// module and its inputs from files.
class Driver {
public:
  /// Registers the options for importing and compiling, and those for `uses`.
  explicit Driver(unsigned uses);

  /// Parses the command line; a tool's own flags must exist by now, in
  /// `category`.
  LogicalResult parseCommandLine(int argc, char **argv, StringRef overview);

  /// Runs a tool's `work` on each rank that `mpirun` started, or on this
  /// process alone. If it fails on one, it fails on all.
  LogicalResult onEveryRank(function_ref<LogicalResult()> work);
  /// `path` with this process's rank in place of `{rank}`.
  std::string forRank(StringRef path) const;
  static bool isPerRank(StringRef path) { return path.contains(rankMarker); }
  /// Whether this rank writes to `path`. Every rank writes a path that contains
  /// `{rank}`, and only the first rank writes any other path.
  bool writes(StringRef path) const {
    return world->rank == 0 || isPerRank(path);
  }

  /// The files that this rank writes for `paths`. Empty paths are skipped.
  std::vector<std::string> filesFor(ArrayRef<std::string> paths) const;
  /// Reports an error if one of `files` is not writable.
  LogicalResult checkWritable(ArrayRef<std::string> files);

  /// Reads `file`, in place of any program that was read before.
  LogicalResult readProgram();
  /// Imports the program, selects its entry and sets `entryType`.
  OwningOpRef<ModuleOp> importProgram();
  /// The same, with `--round`, `--recipe` and `--accumulate` applied.
  OwningOpRef<ModuleOp> importRounded();
  /// Implements `--list-sites`, which replaces the tool's usual work.
  LogicalResult printSites();
  /// Reads the `--input` files. With `mayLack`, trailing parameters may have no
  /// input.
  FailureOr<SmallVector<Array>> readInputs(bool mayLack = false);
  /// Does nothing if `path` is empty.
  LogicalResult write(StringRef path, function_ref<void(raw_ostream &)> print);
  LogicalResult report(llvm::Error error) {
    return rp::report(&context, std::move(error));
  }
  InFlightDiagnostic fail() { return emitError(UnknownLoc::get(&context)); }

  llvm::cl::OptionCategory category{"Options"};
  llvm::cl::opt<std::string> file;
  llvm::cl::list<std::string> inputs;
  llvm::cl::opt<bool> castInputs, listsSites;
  Settings settings;

  MLIRContext context;
  std::unique_ptr<World> world = std::make_unique<World>();
  FunctionType entryType;

private:
  static constexpr StringLiteral rankMarker = "{rank}";

  LogicalResult readInputFiles();

  Flags flags;
  SmallVector<Parameter> parameters;
  /// A program with dynamic shapes has its inputs read during the import.
  std::optional<ArgumentReader> reader;
  std::string hoistingAdvice;
  std::string firstError;
  llvm::SourceMgr source;
  std::optional<mlir::SourceMgrDiagnosticHandler> diagnostics;
  std::optional<mlir::ScopedDiagnosticHandler> placeless;
};

} // namespace rp

#endif // RP_TOOLS_COMMON_DRIVER_H
