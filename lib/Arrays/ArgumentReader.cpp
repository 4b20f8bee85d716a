// Reads a function's arguments from files.

#include "rp/Arrays/ArgumentReader.h"

#include "ArrayNames.h"

using namespace mlir;

namespace rp {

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
      RankedTensorType wanted = parameters[found].type;
      llvm::Expected<Array> array = stored->load(wanted, convert != nullptr);
      if (array && array->type.getElementType() != wanted.getElementType())
        array = convert(*array, wanted.clone(array->type.getShape()));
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
