// Writes files so that a failure leaves the old ones intact.

#include "rp/Arrays/Files.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/raw_ostream.h"

using namespace llvm;

namespace rp {
namespace {

/// Whether `path` is standard output, a device or a pipe. These must be written
/// directly, since a rename would replace them.
bool isStream(StringRef path) {
  return path == "-" ||
         (sys::fs::exists(path) && !sys::fs::is_regular_file(path));
}

/// Resolves symbolic links, so that a write replaces the target, not the link.
std::string resolved(StringRef path) {
  SmallString<128> real;
  return sys::fs::real_path(path, real) ? path.str() : std::string(real);
}

} // namespace

Error checkWritable(StringRef path) {
  if (sys::fs::is_directory(path))
    return createFileError(path,
                           createStringError("this is not a regular file"));
  std::string file = resolved(path);
  StringRef folder = sys::path::parent_path(file);
  if (std::error_code error = sys::fs::access(folder.empty() ? "." : folder,
                                              sys::fs::AccessMode::Write);
      error && !isStream(path))
    return createFileError(path, error);
  return Error::success();
}

Error checkDistinct(ArrayRef<std::string> paths) {
  StringMap<StringRef> seen;
  for (StringRef path : paths) {

    if (isStream(path))
      continue;
    // The file may not exist yet, but its folder does.
    std::string file = resolved(path);
    StringRef folder = sys::path::parent_path(file);
    auto [other, isNew] =
        seen.try_emplace(resolved(folder.empty() ? "." : folder) + "/" +
                             sys::path::filename(file).str(),
                         path);
    if (!isNew)
      return createStringError("the outputs '" + other->second + "' and '" +
                               path +
                               "' are one file, so the first would be lost");
  }
  return Error::success();
}

Error writeFile(StringRef path, function_ref<void(raw_ostream &)> write) {
  auto fill = [&](raw_ostream &os) -> Error {
    write(os);
    os.flush();
    // writeToOutput does not check the stream for errors.
    auto *file = dynamic_cast<raw_fd_ostream *>(&os);
    if (!file || !file->has_error())
      return Error::success();
    std::error_code error = file->error();
    file->clear_error();
    return createFileError(path, error);
  };
  if (path == "-")
    return fill(outs());
  if (!isStream(path))
    return writeToOutput(resolved(path), fill);
  std::error_code error;
  raw_fd_ostream stream(path, error);
  return error ? createFileError(path, error) : fill(stream);
}

} // namespace rp
