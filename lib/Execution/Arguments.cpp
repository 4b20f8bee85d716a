#include "Execution/Arguments.h"

#include "ArrayNames.h"

namespace rp {
namespace {

bool isZip(StringRef contents) {
  return contents.starts_with("PK\3\4") || contents.starts_with("PK\5\6");
}

llvm::Expected<StoredArrays> listArrays(llvm::MemoryBuffer &file) {
  StringRef contents = file.getBuffer();
  if (isZip(contents))
    return listNpz(file);
  if (isSafetensors(contents))
    return listSafetensors(file);
  llvm::Expected<StoredArray> array = consumeNpyHeader(contents);
  if (!array)
    return array.takeError();
  array->setData(file, contents);
  return StoredArrays{*array};
}

} // namespace

SmallVector<Parameter> parametersOf(Region &body) {
  return llvm::map_to_vector(body.getArguments(), [](Value argument) {
    auto name = argument.getLoc()->findInstanceOf<NameLoc>();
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
          stored->load(parameters[found].type, mayCast);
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
