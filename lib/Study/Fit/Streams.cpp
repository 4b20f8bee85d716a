// Runs all the calibration batches through a model, one stage at a time.

#include "Streams.h"

#include "../Core/Digest.h"
#include "rp/Sites/Names.h"
#include "rp/Sites/Weights.h"
#include "rp/Transforms/Rewrites.h"

using namespace mlir;

namespace rp {

/// One stage on one stream of the batches of one shape.
class Streams::StageRun {
public:
  StageRun(Streams &streams, const Shape &shape, size_t number, bool isIdeal)
      : streams(streams), shape(shape), number(number), isIdeal(isIdeal) {}

  /// Returns the group's input and its padding.
  FailureOr<Arrays> run(Batch &batch) {
    const CutProgram &program = shape.program;
    const Stage &stage = program.stages[number];
    Places &places = batch.streams[isIdeal];
    DenseMap<Value, Array> known;
    auto valueOf = [&](Value value) -> FailureOr<Array> {
      if (isWeightArgument(value))
        return weightOf(value);
      auto [entry, isNew] = known.try_emplace(value);
      Places &holder = isa<BlockArgument>(value) ? batch.arguments : places;
      if (isNew &&
          fails(streams.scratch.read(holder.at(value)).moveInto(entry->second)))
        return failure();
      return entry->second;
    };
    auto valuesOf = [&](ArrayRef<Value> values) -> FailureOr<Arrays> {
      Arrays arrays;
      for (Value value : values) {
        FailureOr<Array> array = value ? valueOf(value) : Array();
        if (failed(array))
          return failure();
        arrays.push_back(*array);
      }
      return arrays;
    };

    FailureOr<Arrays> inputs = valuesOf(stage.inputs.getArrayRef());
    if (!executable)
      executable = streams.routines.compile(
          *program.programOf(number, streams.roundsInputs && !isIdeal));
    if (failed(inputs) || !executable)
      return failure();
    FailureOr<Arrays> results =
        streams.routines.run(*executable, viewsOf(*inputs));
    if (failed(results))
      return failure();
    known.insert_range(llvm::map_range(
        llvm::zip_equal(stage.results, *results), [](auto both) {
          return std::pair(std::get<0>(both), std::get<1>(both));
        }));
    const LayerGroup &group = program.groups[number];
    FailureOr<Arrays> shown = valuesOf({group.input, program.paddings[number]});

    for (Value value : llvm::to_vector(places.keys()))
      if (!program.isNeededAfter(value, number)) {
        streams.scratch.release(places.at(value));
        places.erase(value);
      }
    for (Value value : stage.results)
      if (program.isNeededAfter(value, number) &&
          fails(streams.scratch.write(known.at(value)).moveInto(places[value])))
        return failure();
    return shown;
  }

private:
  bool fails(llvm::Error error) const {
    return failed(report(streams.routines.context, std::move(error)));
  }

  FailureOr<Array> weightOf(Value argument) {
    auto [entry, isNew] = weights.try_emplace(argument);
    if (isNew)
      entry->second = streams.weights.get(pathOf(argument),
                                          shape.weights.at(argument), !isIdeal);
    return entry->second;
  }

  Streams &streams;
  const Shape &shape;
  size_t number;
  bool isIdeal;
  Executable *executable = nullptr;
  DenseMap<Value, FailureOr<Array>> weights;
};

LogicalResult Streams::addBatch(Shape &shape, ArrayRef<ArrayView> inputs) {
  Batch &batch =
      all.emplace_back(Batch{&shape, Places(), {Places(), Places()}});
  for (auto [argument, input] :
       llvm::zip_equal(shape.program.function.getArguments(), inputs)) {
    if (isWeightArgument(argument))
      continue;
    digest = digestOf(digest + digestOf(input));
    if (failed(report(routines.context, scratch.write(input).moveInto(
                                            batch.arguments[argument]))))
      return failure();
  }
  return success();
}

LogicalResult
Streams::read(Batches &batches, const Settings &settings,
              function_ref<FailureOr<std::vector<LinearLayer>>(ModuleOp)> plan,
              function_ref<LogicalResult(int64_t)> onBatch) {
  Location nowhere = UnknownLoc::get(batches.context);
  BatchNames names = BatchNames::from(settings);
  std::map<int64_t, OwningOpRef<ModuleOp>> signatures;
  for (int64_t number = 0;; ++number) {
    FailureOr<bool> exists = batches.seek(number);
    if (failed(exists) || failed(onBatch(number)))
      return failure();
    if (!*exists)
      return number > 0 ? success()
                        : emitError(nowhere, "a fit needs at least one batch");
    FailureOr<int64_t> kind = batches.shape();
    if (failed(kind))
      return failure();
    OwningOpRef<ModuleOp> &original = signatures[*kind];
    if (!original) {
      original = batches.program();
      if (!original || failed(inlineCalls(*original)))
        return failure();
    }
    auto function = original->lookupSymbol<func::FuncOp>(settings.entry);
    FailureOr<SmallVector<ArrayView>> inputs =
        batches.inputs(function.getFunctionType());
    FailureOr<std::vector<NamedArray>> extra = batches.labels();
    if (failed(inputs) || failed(extra))
      return failure();
    FailureOr<Padding> padding =
        BatchArrays(function, *inputs, std::move(*extra), names).findPadding();
    if (failed(padding))
      return failure();

    std::string key = std::to_string(*kind) + layoutOf(*padding);
    auto shape = std::ranges::find(shapes, key, &Shape::key);
    if (shape == shapes.end()) {
      OwningOpRef<ModuleOp> module = original->clone();
      FailureOr<std::vector<LinearLayer>> calls = plan(*module);
      if (failed(calls))
        return failure();
      digest = digestOf(digest + digestOfProgram(*module));
      shape = shapes.insert(
          shapes.end(), Shape{key,
                              {std::move(module), std::move(*calls), *padding},
                              DenseMap<Value, ArrayView>()});
      batches.keepInputs();
      for (auto [argument, input] :
           llvm::zip(shape->program.function.getArguments(), *inputs))
        if (isWeightArgument(argument)) {
          shape->weights[argument] = input;
          if (weights.originals.try_emplace(pathOf(argument), input).second)
            digest = digestOf(digest + digestOf(input));
        }
      auto namesOf = [](const LayerGroup &group) {
        return llvm::map_to_vector(group.layers,
                                   std::mem_fn(&PlannedLayer::weight));
      };
      if (!std::ranges::equal(shape->program.groups, firstProgram().groups, {},
                              namesOf, namesOf))
        return emitError(nowhere, "batch ")
               << number << " runs other layers than the first batch does";
    }
    if (failed(addBatch(*shape, withPadding(*inputs, *padding))))
      return failure();
  }
}

LogicalResult Streams::advance(size_t stage, bool withIdeal, Moments *moments) {
  std::array<std::optional<StageRun>, 2> runs;
  const Shape *current = nullptr;
  for (Batch &batch : all) {
    bool isNewShape = std::exchange(current, batch.shape) != batch.shape;
    std::array<Arrays, 2> shown{Arrays(2), Arrays(2)};
    for (int isIdeal : llvm::seq(withIdeal ? 2 : 1)) {
      std::optional<StageRun> &run = runs[isIdeal];
      FailureOr<Arrays> found =
          (isNewShape || !run ? run.emplace(*this, *current, stage, isIdeal)
                              : *run)
              .run(batch);
      if (failed(found))
        return failure();
      shown[isIdeal] = std::move(*found);
    }
    if (moments &&
        failed(moments->add({shown[0][0], shown[1][0], shown[0][1]})))
      return failure();
  }
  return moments ? moments->finish() : success();
}

} // namespace rp
