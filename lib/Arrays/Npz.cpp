// NumPy's .npz archives.

#include "StoredArray.h"

#include <zip.h>

using namespace mlir;
using llvm::createStringError;

namespace rp {
namespace {

/// An upper bound on the header size of a plain array.
constexpr size_t headerBytes = 1 << 12;

/// Fills `into` with the entry's bytes from `offset` on. Reading to the end of
/// the entry makes libzip verify the checksum.
llvm::Error readEntry(zip_t *zip, uint64_t index, size_t offset,
                      MutableArrayRef<char> into) {
  std::unique_ptr<zip_file_t, decltype(&zip_fclose)> entry(
      zip_fopen_index(zip, index, 0), zip_fclose);
  if (!entry)
    return createStringError(Twine("the archive cannot be read: ") +
                             zip_strerror(zip));
  auto fills = [&](MutableArrayRef<char> room) {
    return room.empty() ||
           zip_fread(entry.get(), room.data(), room.size()) == std::ssize(room);
  };
  std::vector<char> skipped(offset);
  char after = 0;
  if (!fills(skipped) || !fills(into) || zip_fread(entry.get(), &after, 1) < 0)
    return createStringError(Twine("the archive is damaged or truncated: ") +
                             zip_file_strerror(entry.get()));
  return llvm::Error::success();
}

} // namespace

llvm::Expected<StoredArrays> listNpz(llvm::MemoryBuffer &file) {
  zip_source_t *source = zip_source_buffer_create(
      file.getBufferStart(), file.getBufferSize(), 0, nullptr);
  zip_t *opened = zip_open_from_source(source, ZIP_RDONLY, nullptr);
  if (!opened) {
    zip_source_free(source);
    return createStringError("the .npz archive is truncated or damaged");
  }
  std::shared_ptr<zip_t> zip(opened, zip_discard);
  if (zip_name_locate(opened, "data.pkl", ZIP_FL_NODIR) >= 0)
    return createStringError(
        "this is a pickled PyTorch checkpoint; save it as .safetensors");

  StoredArrays arrays;
  for (int64_t index = 0; index < zip_get_num_entries(opened, 0); ++index) {
    zip_stat_t entry;
    if (zip_stat_index(opened, index, 0, &entry) < 0 || !entry.name ||
        entry.size > INT64_MAX)
      return createStringError("the .npz archive is damaged");
    StringRef name = entry.name;
    name.consume_back(".npy");
    std::string start(std::min<uint64_t>(entry.size, headerBytes), '\0');
    if (llvm::Error error =
            readEntry(opened, index, 0, {start.data(), start.size()}))
      return error;
    StringRef rest = start;
    llvm::Expected<StoredArray> array = consumeNpyHeader(rest);
    if (!array)
      return llvm::createFileError(name, array.takeError());
    size_t offset = start.size() - rest.size();
    array->name = name;
    array->available = static_cast<int64_t>(entry.size - offset);
    array->read = [zip, index, offset, &file](MutableArrayRef<char> into) {
      llvm::Error error = readEntry(zip.get(), index, offset, into);
      file.dontNeedIfMmap();
      return error;
    };
    arrays.push_back(std::move(*array));
  }
  return arrays;
}

} // namespace rp
