#include "Execution/Files.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/raw_ostream.h"

using namespace llvm;

namespace rp {

Error checkWritable(StringRef path) {
  if (path == "-" || path == "/dev/null")
    return Error::success();
  // Renaming onto a device or a pipe would replace it.
  if (sys::fs::exists(path) && !sys::fs::is_regular_file(path))
    return createFileError(path,
                           createStringError("this is not a regular file"));
  StringRef folder = sys::path::parent_path(path);
  if (std::error_code error = sys::fs::access(folder.empty() ? "." : folder,
                                              sys::fs::AccessMode::Write))
    return createFileError(path, error);
  return Error::success();
}

Error writeFile(StringRef path, function_ref<void(raw_ostream &)> write) {
  if (Error error = checkWritable(path))
    return error;
  return writeToOutput(path, [&](raw_ostream &os) -> Error {
    write(os);
    os.flush();
    // writeToOutput itself does not look at the file's error.
    auto *file = dynamic_cast<raw_fd_ostream *>(&os);
    if (!file || !file->has_error())
      return Error::success();
    std::error_code error = file->error();
    file->clear_error();
    return createFileError(path, error);
  });
}

} // namespace rp
