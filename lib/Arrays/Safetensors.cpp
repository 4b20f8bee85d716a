// Reads .safetensors files. A file holds the length of a JSON header in 8
// bytes, then the header, then the bytes of its little-endian, row-major
// arrays.

#include "StoredArray.h"

#include "Json.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
using llvm::createStringError;
namespace json = llvm::json;

namespace rp {
namespace {

std::string elementFor(StringRef dtype) {
  std::string lower = dtype.lower();
  return llvm::StringSwitch<std::string>(dtype)
      .Case("BOOL", "i1")
      .Cases({"I8", "I16", "I32", "I64", "F16", "BF16", "F32", "F64"}, lower)
      .Cases({"U8", "U16", "U32", "U64"}, ("ui" + dtype.substr(1)).str())
      .Case("C64", "complex<f32>")
      .Case("F4", "f4E2M1FN")
      .Case("F8_E4M3", "f8E4M3FN")
      .Case("F8_E4M3FNUZ", "f8E4M3FNUZ")
      .Case("F8_E5M2", "f8E5M2")
      .Case("F8_E5M2FNUZ", "f8E5M2FNUZ")
      .Case("F8_E8M0", "f8E8M0FNU")
      .Default(("'" + dtype + "'").str());
}

} // namespace

bool isSafetensors(StringRef contents) {
  // The header must be under 4 GB and start with a brace.
  return contents.substr(4).starts_with(StringRef("\0\0\0\0{", 5));
}

llvm::Expected<StoredArrays> listSafetensors(llvm::MemoryBuffer &file) {
  StringRef data = file.getBuffer().drop_front(sizeof(uint64_t));
  uint64_t length = llvm::support::endian::read64le(file.getBufferStart());
  if (length > data.size())
    return createStringError("the file is truncated within its header");
  StringRef text = data.take_front(length);
  data = data.drop_front(length);
  // The text starts with a brace, so it is an object if it is JSON.
  llvm::Expected<json::Value> header = parseJson(text, "the header");
  if (!header)
    return header.takeError();

  StoredArrays arrays;
  for (const auto &[key, value] : *header->getAsObject()) {
    if (key == "__metadata__")
      continue;
    json::Path::Root root;
    json::ObjectMapper fields(value, root);
    std::string dtype;
    std::vector<int64_t> shape, span;
    if (!fields || !fields.map("dtype", dtype) || !fields.map("shape", shape) ||
        !fields.map("data_offsets", span) || span.size() != 2 || span[0] < 0 ||
        span[0] > span[1]) {
      return createStringError("the header does not describe '" + key.str() +
                               "' as an array");
    }
    if (span[1] > std::ssize(data))
      return createStringError("the file is truncated within '" + key.str() +
                               "'");
    arrays.push_back({key.str(), elementFor(dtype), Dims(ArrayRef(shape))});
    arrays.back().isPacked = dtype == "F4";
    arrays.back().setData(file, data.slice(span[0], span[1]));
  }
  std::ranges::sort(arrays, {}, &StoredArray::name);
  return arrays;
}

} // namespace rp
