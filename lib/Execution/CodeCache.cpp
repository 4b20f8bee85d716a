// Machine code that is kept on disk between processes.

#include "CodeCache.h"

#include "rp/Arrays/Files.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Bitcode/BitcodeWriter.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/CachePruning.h"
#include "llvm/Support/FileSystem.h"

using llvm::StringRef;

namespace rp {
namespace {

constexpr uint64_t mostCachedBytes = 1 << 30;

std::string hashOf(std::initializer_list<StringRef> parts) {
  llvm::BLAKE3 hash;
  for (StringRef part : parts)
    hash.update(part);
  return llvm::toHex(hash.final());
}

} // namespace

CacheEntry::CacheEntry(StringRef folder, const llvm::Module &module,
                       StringRef settings)
    : folder(folder) {
  std::string bitcode;
  llvm::raw_string_ostream stream(bitcode);
  llvm::WriteBitcodeToFile(module, stream);
  key = hashOf({LLVM_VERSION_STRING, settings, bitcode});
  // LLVM's `pruneCache` only considers files with this prefix.
  path = (folder + "/llvmcache-" + key).str();
}

std::string CacheEntry::sealOf(StringRef object) const {
  return hashOf({key, object});
}

std::unique_ptr<llvm::MemoryBuffer> CacheEntry::read() const {
  auto file = llvm::MemoryBuffer::getFile(path, /*IsText=*/false,
                                          /*RequiresNullTerminator=*/true,
                                          /*IsVolatile=*/true);
  StringRef bytes = file ? (*file)->getBuffer() : "";
  StringRef object = bytes.substr(key.size());
  return bytes.starts_with(sealOf(object))
             ? llvm::MemoryBuffer::getMemBufferCopy(object)
             : nullptr;
}

llvm::Error CacheEntry::write(StringRef object) const {
  if (std::error_code error = llvm::sys::fs::create_directories(
          folder, /*IgnoreExisting=*/true, llvm::sys::fs::owner_all))
    return llvm::createFileError(folder, error);
  if (llvm::Error error = writeFile(
          path, [&](llvm::raw_ostream &os) { os << sealOf(object) << object; }))
    return error;
  llvm::CachePruningPolicy policy;
  policy.MaxSizeBytes = mostCachedBytes;
  llvm::pruneCache(folder, policy);
  return llvm::Error::success();
}

} // namespace rp
