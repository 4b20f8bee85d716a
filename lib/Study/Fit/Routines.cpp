// Small programs of arithmetic on arrays, each compiled when it first runs.

#include "Routines.h"

#include "../Core/Digest.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;

namespace rp {

Executable *Routines::find(StringRef key, function_ref<ModuleOp()> make) {
  std::unique_ptr<Executable> &executable = executables[key];
  if (!executable) {
    executable = Executable::compile(make(), "main", options);
    if (executable)
      executable->releaseArena();
  }
  return executable.get();
}

Executable *Routines::compile(ModuleOp module) {
  return find(digestOfProgram(module), [&] { return module; });
}

FailureOr<Array> Routines::allocate(RankedTensorType type) {
  auto isUnused = [](const std::shared_ptr<Array> &each) {
    return each.use_count() == 1;
  };
  auto lend = [&](const std::shared_ptr<Array> &each) {
    return Array::adopt(type, {each, each->data});
  };
  for (const std::shared_ptr<Array> &each : largeArrays)
    if (isUnused(each) && each->type == type)
      return lend(each);
  constexpr int64_t largeBytes = 2 << 20;
  bool isLarge = totalBytes(type) >= largeBytes;
  // A loop may alternate between a few types, so the newest arrays stay.
  constexpr ptrdiff_t newest = 3;
  if (auto older =
          largeArrays.end() - std::min(newest, std::ssize(largeArrays));
      isLarge)
    largeArrays.erase(std::remove_if(largeArrays.begin(), older, isUnused),
                      older);
  Array array;
  if (failed(report(context, Array::allocate(type).moveInto(array))))
    return failure();
  return isLarge
             ? lend(largeArrays.emplace_back(std::make_shared<Array>(array)))
             : array;
}

FailureOr<Arrays> Routines::run(Executable &executable,
                                ArrayRef<ArrayView> inputs) {
  Arrays results;
  for (Type type : executable.getType().getResults()) {
    FailureOr<Array> room = allocate(tensorLike(type));
    if (failed(room))
      return failure();
    results.push_back(*room);
  }
  if (failed(
          executable.runWatched(inputs, viewsOf(results), {.arena = &arena})))
    return failure();
  return results;
}

FailureOr<Arrays> Routines::run(const Twine &key, ArrayRef<ArrayView> inputs,
                                function_ref<Tensors(ArrayRef<Tensor>)> build) {
  OpBuilder b(context);
  auto types = llvm::map_to_vector(
      inputs, [](const ArrayView &input) -> Type { return input.type; });
  std::string name = key.str();
  llvm::raw_string_ostream(name) << b.getFunctionType(types, {});
  OwningOpRef<ModuleOp> module;
  Executable *executable = find(name, [&] {
    module = ModuleOp::create(b.getUnknownLoc());
    b.setInsertionPointToEnd(module->getBody());
    auto function = func::FuncOp::create(b, b.getUnknownLoc(), "main",
                                         b.getFunctionType(types, {}));
    b.setInsertionPointToEnd(function.addEntryBlock());
    auto end = func::ReturnOp::create(b, b.getUnknownLoc());
    algorithms::Steps steps(end, /*tags=*/nullptr);
    Tensors arguments;
    for (Value argument : function.getArguments())
      arguments.emplace_back(steps, argument);
    for (const Tensor &result : build(arguments))
      end.getOperandsMutable().append(result.re);
    function.setFunctionType(b.getFunctionType(types, end.getOperandTypes()));
    return *module;
  });
  if (!executable)
    return failure();
  return run(*executable, inputs);
}

FailureOr<Array>
Routines::compute(const Twine &key, ArrayRef<ArrayView> inputs,
                  function_ref<Tensor(ArrayRef<Tensor>)> build) {
  FailureOr<Arrays> results = run(key, inputs, [&](ArrayRef<Tensor> given) {
    return Tensors{build(given)};
  });
  if (failed(results))
    return failure();
  return results->front();
}

FailureOr<Array> Routines::zeros(ArrayRef<int64_t> shape, Type element) {
  auto type = RankedTensorType::get(shape, element ? element
                                                   : Float32Type::get(context));
  FailureOr<Array> array = allocate(type);
  if (succeeded(array))
    std::fill_n(array->data, array->bytes(), 0);
  return array;
}

ArrayView Routines::view(ArrayRef<float> numbers,
                         ArrayRef<int64_t> shape) const {
  return {RankedTensorType::get(shape, Float32Type::get(context)),
          const_cast<char *>(reinterpret_cast<const char *>(numbers.data()))};
}

ArrayView Routines::view(ArrayRef<int32_t> numbers) const {
  return {
      RankedTensorType::get(std::ssize(numbers), IntegerType::get(context, 32)),
      const_cast<char *>(reinterpret_cast<const char *>(numbers.data()))};
}

} // namespace rp
