// Reads sharded checkpoints. The index is a JSON file whose `weight_map` maps
// each array to its .safetensors file.

#include "StoredArray.h"

#include "Json.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/Path.h"

#include <map>

using namespace mlir;
using llvm::createStringError;
namespace json = llvm::json;

namespace rp {
namespace {

using Places = std::map<std::string, std::string>;

llvm::Expected<Places> parseIndex(StringRef text) {
  text.consume_front("\xEF\xBB\xBF");
  llvm::Expected<json::Value> index = parseJson(text, "the index");
  if (!index)
    return index.takeError();
  json::Path::Root root;
  json::ObjectMapper fields(*index, root);
  Places places;
  if (!fields || !fields.map("weight_map", places))
    return createStringError("this is not a checkpoint's index: it needs a "
                             "weight_map from arrays' names to files' names");
  return places;
}

llvm::Expected<StoredArrays>
openShard(const Twine &path, std::unique_ptr<llvm::MemoryBuffer> &file) {
  auto opened = llvm::MemoryBuffer::getFile(path, /*IsText=*/false,
                                            /*RequiresNullTerminator=*/false);
  if (!opened)
    return llvm::errorCodeToError(opened.getError());
  file = std::move(*opened);
  if (!isSafetensors(file->getBuffer()))
    return createStringError("this is not a .safetensors file");
  return listSafetensors(*file);
}

} // namespace

llvm::Expected<Shards> listShards(llvm::MemoryBuffer &index) {
  llvm::Expected<Places> places = parseIndex(index.getBuffer());
  if (!places)
    return places.takeError();
  Shards shards;
  llvm::StringMap<StoredArrays> contents;
  for (const auto &[name, place] : *places) {
    auto [shard, isNew] = contents.try_emplace(place);
    if (isNew) {
      SmallString<128> path(
          llvm::sys::path::parent_path(index.getBufferIdentifier()));
      llvm::sys::path::append(path, place);
      if (llvm::Error error =
              openShard(path, shards.files[place]).moveInto(shard->second))
        return llvm::createFileError(path, std::move(error));
    }
    auto array =
        std::ranges::lower_bound(shard->second, name, {}, &StoredArray::name);
    if (array == shard->second.end() || array->name != name)
      return createStringError("the index puts '" + Twine(name) + "' in '" +
                               place + "', which does not have it");
    shards.arrays.push_back(*array);
  }
  return shards;
}

} // namespace rp
