// Runs a program whose logits are too large to store, and computes them a tile
// at a time when they are asked for.

#ifndef RP_LIB_STUDY_CORE_PROGRAMS_TILES_TILEDPROGRAM_H
#define RP_LIB_STUDY_CORE_PROGRAMS_TILES_TILEDPROGRAM_H

#include "RowTiles.h"

#include "rp/Execution/Executable.h"

namespace rp {

/// The head and the tail of a `HeadCut`, compiled.
struct CompiledHead;

/// The tiled result of one run.
class TiledResult {
public:
  /// The `lasting` arrays must outlive this. It copies the other inputs of the
  /// run that it needs.
  explicit TiledResult(ArrayRef<ArrayView> lasting) : lasting(lasting) {}

  /// Memory that the tiles of several runs use in turn.
  struct Room {
    Array tile, arena;
  };
  int64_t countTiles() const { return RowTiles(type.getShape()).count(); }
  /// Returns a matrix of the rows that no earlier tile has.
  /// The observer sees the same rows of the head's values.
  FailureOr<Array> tile(int64_t number, Room &room,
                        Observer observer = nullptr);
  /// Writes the run's outputs that depend on this result. It must follow a call
  /// of `tile` for each number.
  LogicalResult finish(Observer observer = nullptr);
  FailureOr<Array> whole();
  int64_t heldBytes() const;

private:
  friend class TiledProgram;

  SmallVector<ArrayView> lasting;
  RankedTensorType type;
  /// The result, if the program could not be cut.
  Array stored;
  std::shared_ptr<CompiledHead> head;
  /// The cut function's arguments, and then what the body passes on.
  SmallVector<Array> values;
  SmallVector<Array> tailOutputs;
  uint64_t seedOffset = 0;
};

/// A compiled program, which may have a tiled result.
class TiledProgram {
public:
  using Compiler = function_ref<std::unique_ptr<Executable>(ModuleOp)>;

  TiledProgram() = default;
  /// A program with no tiled result.
  explicit TiledProgram(std::unique_ptr<Executable> whole)
      : body(std::move(whole)) {}
  /// `compileBody` gets the program, without its head if that can be cut off.
  /// The result is empty if the module is null, or after an error.
  static TiledProgram compile(ModuleOp module, std::optional<unsigned> result,
                              StringRef entry, const PipelineOptions &pipeline,
                              Compiler compileBody);
  explicit operator bool() const { return body != nullptr; }

  /// If the program has a tiled result, that goes to `tiled`, and not to its
  /// place in `outputs`. `seedOffset` is as for `Executable::reseed`.
  FailureOr<RunOutcome> run(ArrayRef<ArrayView> inputs, ArrayRef<Array> outputs,
                            TiledResult *tiled, const RunOptions &options,
                            uint64_t seedOffset = 0);

  std::unique_ptr<Executable> body;

private:
  std::optional<unsigned> result;
  std::shared_ptr<CompiledHead> head;
};

} // namespace rp

#endif // RP_LIB_STUDY_CORE_PROGRAMS_TILES_TILEDPROGRAM_H
