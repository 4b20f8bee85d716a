// Arrays that wait in a temporary file.

#include "Scratch.h"

#include "llvm/Support/FileSystem.h"

using namespace mlir;

namespace rp {
namespace {

llvm::Error cannotUseFile(std::error_code why) {
  return llvm::createStringError(
      "cannot keep the activations in a temporary file: " + why.message() +
      "; TMPDIR names its folder");
}

} // namespace

llvm::Expected<Scratch::Place> Scratch::write(const ArrayView &array) {
  if (!stream) {
    SmallString<128> path;
    if (std::error_code why =
            llvm::sys::fs::createTemporaryFile("rp-fit", "", descriptor, path))
      return cannotUseFile(why);
    stream = std::make_unique<llvm::raw_fd_ostream>(
        descriptor, /*shouldClose=*/true, /*unbuffered=*/true);
    if (std::error_code why = llvm::sys::fs::remove(path))
      return cannotUseFile(why);
  }
  auto gap = gaps.extract(array.bytes());
  Place place{array.type,
              gap ? gap.mapped() : std::exchange(end, end + array.bytes())};
  stream->seek(place.offset);
  stream->write(array.data, array.bytes());
  if (std::error_code why = stream->error()) {
    stream->clear_error();
    return cannotUseFile(why);
  }
  return place;
}

llvm::Expected<Array> Scratch::read(const Place &place) const {
  llvm::Expected<Array> array = Array::allocate(place.type);
  for (int64_t done = 0; array && done < array->bytes();) {
    llvm::Expected<size_t> count = llvm::sys::fs::readNativeFileSlice(
        descriptor, {array->data + done, array->data + array->bytes()},
        place.offset + done);
    if (!count)
      return cannotUseFile(llvm::errorToErrorCode(count.takeError()));
    if (*count == 0)
      return cannotUseFile(std::make_error_code(std::errc::io_error));
    done += static_cast<int64_t>(*count);
  }
  return array;
}

void Scratch::release(const Place &place) {
  gaps.emplace(totalBytes(place.type), place.offset);
}

} // namespace rp
