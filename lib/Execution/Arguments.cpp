// Reads a function's arguments from files.

#include "rp/Execution/Arguments.h"

#include "rp/Dialect/RP/Building.h"
#include "rp/Execution/Executable.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace rp {
namespace {

/// Floats round to nearest even. Integers must keep their values.
llvm::Expected<Array> convert(const Array &source, RankedTensorType wanted) {
  MLIRContext *context = wanted.getContext();
  context->loadDialect<RPDialect, func::FuncDialect>();
  TensorBuilder b(UnknownLoc::get(context), context);
  OwningOpRef<ModuleOp> module = ModuleOp::create(b.getLoc());
  b.setInsertionPointToEnd(module->getBody());
  auto function =
      func::FuncOp::create(b, "main", b.getFunctionType(source.type, wanted));
  b.setInsertionPointToEnd(function.addEntryBlock());
  func::ReturnOp::create(
      b, b.convert(function.getArgument(0), wanted.getElementType()));

  llvm::Expected<Array> result = Array::allocate(wanted);
  if (!result)
    return result;
  std::unique_ptr<Executable> executable =
      Executable::compile(*module, "main", {});
  if (!executable || failed(executable->run(viewsOf(source), viewsOf(*result))))
    return llvm::createStringError("the array could not be converted");
  if (!isFloat(result->partType()))
    for (int64_t i = 0; i < source.size(); ++i)
      if (source.valueAt(i) != result->valueAt(i))
        return llvm::createStringError(
            llvm::formatv("element {0} is {1}, which {2} cannot hold", i,
                          source.elementText(i), wanted.getElementType()));
  return result;
}

llvm::Expected<Array> loadAs(const StoredArray &stored, RankedTensorType wanted,
                             bool mayCast) {
  llvm::Expected<Array> array = stored.load(wanted, mayCast);
  return !array || array->type == wanted ? std::move(array)
                                         : convert(*array, wanted);
}

llvm::Expected<Array>
readSole(RankedTensorType wanted,
         function_ref<llvm::Error(ArgumentReader &)> read) {
  Parameter parameter{wanted, ""};
  ArgumentReader reader(parameter, /*mayCast=*/false);
  if (llvm::Error error = read(reader))
    return error;
  if (reader.found != 1)
    return llvm::createStringError("expected one array, but found " +
                                   Twine(reader.found));
  return reader.arguments.front();
}

} // namespace

llvm::Expected<Array> parseNpy(StringRef contents, RankedTensorType wanted) {
  return readSole(wanted, [&](ArgumentReader &reader) {
    return reader.read(*llvm::MemoryBuffer::getMemBuffer(
        contents, "", /*RequiresNullTerminator=*/false));
  });
}

llvm::Expected<Array> readNpy(StringRef path, RankedTensorType wanted) {
  return readSole(wanted,
                  [&](ArgumentReader &reader) { return reader.read(path); });
}

SmallVector<Parameter> parametersOf(Region &body) {
  return llvm::map_to_vector(body.getArguments(), [](Value argument) {
    auto name = originLocOf(argument)->findInstanceOf<NameLoc>();
    return Parameter{cast<RankedTensorType>(argument.getType()),
                     name ? name.getName().str() : ""};
  });
}

std::string adviseOnHoistedConstants(FunctionOpInterface function) {
  int64_t count = llvm::count_if(
      llvm::seq(function.getNumArguments()), [&](unsigned number) {
        return function.getArgAttr(number, "jax.const");
      });
  if (count == 0)
    return "";
  return "; JAX has moved " + std::to_string(count) +
         " closed-over constant(s) out of the text, into the first parameters: "
         "give those too, or export with JAX_EMBEDDED_CONSTANTS_MAX_BYTES=-1";
}

llvm::Error ArgumentReader::read(llvm::MemoryBuffer &file,
                                 std::optional<StringRef> name) {
  llvm::Expected<StoredArrays> arrays = listArrays(file);
  if (!arrays)
    return arrays.takeError();
  return take(*arrays, name, !isSafetensors(file.getBuffer()));
}

llvm::Error ArgumentReader::readShards(llvm::MemoryBuffer &index,
                                       std::optional<StringRef> name) {
  llvm::Expected<Shards> shards = listShards(index);
  if (!shards)
    return shards.takeError();
  return take(shards->arrays, name, /*keepsOrder=*/false);
}

llvm::Error ArgumentReader::take(ArrayRef<StoredArray> arrays,
                                 std::optional<StringRef> name,
                                 bool keepsOrder) {
  llvm::Expected<Chosen> chosen = chooseArrays(
      arrays, parameters.drop_front(arguments.size()), name, keepsOrder);
  if (!chosen)
    return chosen.takeError();
  for (const StoredArray *stored : *chosen) {
    if (found < parameters.size()) {
      llvm::Expected<Array> array =
          loadAs(*stored, parameters[found].type, mayCast);
      if (!array)
        return stored->name.empty()
                   ? array.takeError()
                   : llvm::createFileError(stored->name, array.takeError());
      arguments.push_back(*array);
    }
    ++found;
  }
  return llvm::Error::success();
}

llvm::Error ArgumentReader::read(StringRef path) {
  std::optional<StringRef> name;
  for (StringRef ending : {".npz:", ".safetensors:", ".json:"})
    if (size_t at = path.find(ending); at != StringRef::npos) {
      name = path.drop_front(at + ending.size());
      path = path.take_front(at + ending.size() - 1);
    }
  auto file = llvm::MemoryBuffer::getFileOrSTDIN(
      path, /*IsText=*/false, /*RequiresNullTerminator=*/false);
  llvm::Error error = !file ? llvm::errorCodeToError(file.getError())
                      : path.ends_with_insensitive(".json")
                          ? readShards(**file, name)
                          : read(**file, name);
  return error ? llvm::createFileError(path, std::move(error))
               : llvm::Error::success();
}

} // namespace rp
