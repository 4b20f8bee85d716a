// Runs a program whose logits are too large to store, and computes them a tile
// at a time when they are asked for.

#include "TiledProgram.h"

#include "../../Metrics/Statistics.h"
#include "HeadCut.h"

#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace rp {

struct CompiledHead {
  /// The places in `TiledResult::values` of each stage's inputs.
  SmallVector<size_t> bodyInputs, headInputs, tailInputs;
  SmallVector<unsigned> bodyResults, tailResults;
  /// The types of the values that follow the program's own arguments: `outer`,
  /// `start`, the summaries, and the `passedCount` that the body passes on.
  SmallVector<RankedTensorType> addedTypes;
  size_t argumentCount, passedCount;
  /// The tail is null if it has nothing to do.
  std::unique_ptr<Executable> head, tail;
};

namespace {

SmallVector<ArrayView> viewsAt(ArrayRef<Array> values,
                               ArrayRef<size_t> places) {
  return llvm::map_to_vector(
      places, [&](size_t place) -> ArrayView { return values[place]; });
}

LogicalResult allocate(RankedTensorType type, Array &into) {
  into = {};
  return report(type.getContext(), Array::allocate(type).moveInto(into));
}

} // namespace

FailureOr<Array> TiledResult::tile(int64_t number, Room &room,
                                   Observer observer) {
  RowTiles tiles(type.getShape());
  RowTiles::Tile place = tiles[number];
  int64_t skipped = head ? place.overlap : place.first;
  if (head) {
    RankedTensorType own = tensorLike(head->head->getType().getResult(0));
    if (room.tile.type != own && failed(allocate(own, room.tile)))
      return failure();
    MutableArrayRef<Array> added = MutableArrayRef(values)
                                       .drop_front(head->argumentCount)
                                       .drop_back(head->passedCount),
                           summaries = added.drop_front(2);
    std::memcpy(added[0].data, &place.outer, sizeof(place.outer));
    std::memcpy(added[1].data, &place.start, sizeof(place.start));
    SmallVector<Array> results{room.tile};
    for (const Array &summary : summaries)
      if (failed(allocate(summary.type, results.emplace_back())))
        return failure();
    auto observeNewRows = [&](int64_t site, const ArrayView &first,
                              const ArrayView &second) {
      int64_t count = first.size() - place.overlap;
      observer(site, elementsOf(first, place.overlap, count),
               elementsOf(second, place.overlap, count));
    };
    head->head->reseed(seedOffset);
    if (failed(head->head->runWatched(
            viewsAt(values, head->headInputs), viewsOf(results),
            {.observer = observeNewRows, .arena = &room.arena})))
      return failure();
    llvm::copy(llvm::drop_begin(results), summaries.begin());
  }
  Array rows = head ? room.tile : stored;
  int64_t columns = type.getShape().back();
  rows.type = type.clone(
      {(tiles.elementsPerTile() - place.overlap) / columns, columns});
  rows.data += skipped * bytesOf(type.getElementType());
  return rows;
}

LogicalResult TiledResult::finish(Observer observer) {
  if (!head || !head->tail)
    return success();
  head->tail->reseed(seedOffset);
  return head->tail->run(viewsAt(values, head->tailInputs),
                         viewsOf(tailOutputs), observer);
}

FailureOr<Array> TiledResult::whole() {
  if (!head)
    return stored;
  Array all;
  if (failed(allocate(type, all)))
    return failure();
  Room room;
  char *next = all.data;
  for (int64_t number : llvm::seq(countTiles())) {
    FailureOr<Array> rows = tile(number, room);
    if (failed(rows))
      return failure();
    next = std::copy_n(rows->data, rows->bytes(), next);
  }
  return all;
}

int64_t TiledResult::heldBytes() const {
  if (!head)
    return stored.data ? stored.bytes() : 0;
  int64_t bytes = 0;
  for (RankedTensorType added : head->addedTypes)
    bytes += totalBytes(added);
  return bytes;
}

TiledProgram TiledProgram::compile(ModuleOp module,
                                   std::optional<unsigned> result,
                                   StringRef entry,
                                   const PipelineOptions &pipeline,
                                   Compiler compileBody) {
  TiledProgram program;
  if (!module)
    return program;
  program.result = result;
  OwningOpRef<ModuleOp> copy;
  std::optional<HeadCut> cut;
  func::FuncOp function;
  // A GPU would have to be sent the head's weights for each tile.
  if (result && pipeline.device == "cpu") {
    copy = module.clone();
    if (failed(fixNumerics(*copy, pipeline)))
      return program;
    function = copy->lookupSymbol<func::FuncOp>(entry);
    cut = HeadCut::make(function, *result);
  }
  if (!cut) {
    program.body = compileBody(module);
    return program;
  }

  CompiledHead &head = *(program.head = std::make_shared<CompiledHead>());
  SetVector<Value> values(function.args_begin(), function.args_end());
  values.insert_range(cut->body.results);
  auto placesOf = [&](const Stage &stage) {
    return llvm::map_to_vector(stage.inputs, [&](Value x) -> size_t {
      auto argument = dyn_cast<BlockArgument>(x);
      return argument ? argument.getArgNumber()
                      : llvm::find(values, x) - values.begin();
    });
  };
  head.bodyInputs = placesOf(cut->body);
  head.headInputs = placesOf(cut->head);
  head.tailInputs = placesOf(cut->tail);
  head.bodyResults = cut->bodyResults;
  head.tailResults = cut->tailResults;
  head.argumentCount = function.getNumArguments();
  head.passedCount = cut->body.results.size();
  for (Value x : llvm::drop_begin(values, head.argumentCount))
    head.addedTypes.push_back(tensorLike(x.getType()));
  PipelineOptions unfrozen = pipeline;
  unfrozen.frozen = false;
  auto compileInto = [&](const Stage &stage,
                         std::unique_ptr<Executable> &into) {
    into = Executable::compile(*stage.asProgram(function), entry, unfrozen);
    return into != nullptr;
  };
  bool hasTail = cut->tail.ops.size() > 1 || !cut->tailResults.empty();
  if (compileInto(cut->head, head.head) &&
      (!hasTail || compileInto(cut->tail, head.tail)))
    program.body = compileBody(*cut->body.asProgram(function));
  return program;
}

FailureOr<RunOutcome> TiledProgram::run(ArrayRef<ArrayView> inputs,
                                        ArrayRef<Array> outputs,
                                        TiledResult *tiled,
                                        const RunOptions &options,
                                        uint64_t seedOffset) {
  body->reseed(seedOffset);
  SmallVector<ArrayView> results = viewsOf(outputs);
  if (result)
    tiled->type = outputs[*result].type;
  if (result && !head) {
    if (failed(allocate(tiled->type, tiled->stored)))
      return failure();
    results[*result] = tiled->stored;
  }
  if (!head)
    return body->runWatched(inputs, results, options);

  tiled->head = head;
  tiled->seedOffset = seedOffset;
  tiled->tailOutputs = llvm::map_to_vector(
      head->tailResults, [&](unsigned number) { return outputs[number]; });
  SmallVector<Array> &values = tiled->values;
  for (auto [number, input] : llvm::enumerate(inputs)) {
    Array &value = values.emplace_back();
    static_cast<ArrayView &>(value) = input;
    if ((!llvm::is_contained(head->headInputs, number) &&
         !llvm::is_contained(head->tailInputs, number)) ||
        llvm::any_of(tiled->lasting,
                     [&, data = input.data](const ArrayView &each) {
                       return each.data == data;
                     }))
      continue;
    if (failed(allocate(input.type, value)))
      return failure();
    std::memcpy(value.data, input.data, input.bytes());
  }
  for (RankedTensorType type : head->addedTypes)
    if (failed(allocate(type, values.emplace_back())))
      return failure();
  results = llvm::map_to_vector(
      head->bodyResults, [&](unsigned number) { return results[number]; });
  llvm::append_range(results, ArrayRef(values).take_back(head->passedCount));
  return body->runWatched(
      llvm::map_to_vector(head->bodyInputs,
                          [&](size_t place) { return inputs[place]; }),
      results, options);
}

} // namespace rp
