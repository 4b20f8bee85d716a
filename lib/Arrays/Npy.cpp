// NumPy's .npy files.

#include "rp/Arrays/Npy.h"

#include "StoredArray.h"
#include "rp/Arrays/Files.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Regex.h"

using namespace mlir;
using llvm::createStringError;

namespace rp {
namespace {

constexpr StringLiteral magic = "\x93NUMPY";

} // namespace

std::string descriptorOf(Type element) {
  char kind = 'V';
  if (isBool(element))
    kind = 'b';
  else if (isComplex(element))
    kind = 'c';
  else if (isa<Float16Type, Float32Type, Float64Type>(element))
    kind = 'f';
  else if (isInteger(element) && bitsOf(element) >= 8)
    kind = isSigned(element) ? 'i' : 'u';
  return kind + std::to_string(bytesOf(element));
}

std::string elementNamed(StringRef descriptor) {
  uint8_t size = 0;
  if (descriptor.drop_front().getAsInteger(10, size))
    return ("'" + descriptor + "'").str();
  int bytes = size;
  switch (descriptor.front()) {
  case 'b':
    return bytes == 1 ? "i1" : ("'" + descriptor + "'").str();
  case 'c':
    return llvm::formatv("complex<f{0}>", 4 * bytes);
  case 'f':
    return bytes == 1 ? "f8E5M2" : llvm::formatv("f{0}", 8 * bytes).str();
  case 'i':
    return llvm::formatv("i{0}", 8 * bytes);
  case 'u':
    return llvm::formatv("ui{0}", 8 * bytes);
  default:
    return ("'" + descriptor + "'").str();
  }
}

llvm::Expected<StoredArray> consumeNpyHeader(StringRef &contents) {
  if (!contents.consume_front(magic))
    return createStringError(
        contents.starts_with("\x80")
            ? "this is a pickle, not a .npy file"
            : "this is not a .npy file, nor .npz or .safetensors");
  if (contents.size() < 6)
    return createStringError("the file is truncated within its header");
  int version = static_cast<uint8_t>(contents[0]);
  if (version < 1 || version > 3)
    return createStringError(".npy version " + Twine(version) +
                             " is not supported");
  size_t length = version == 1
                      ? llvm::support::endian::read16le(contents.data() + 2)
                      : llvm::support::endian::read32le(contents.data() + 2);
  contents = contents.drop_front(version == 1 ? 4 : 6);
  if (contents.size() < length)
    return createStringError("the file is truncated within its header");
  StringRef text = contents.take_front(length);
  contents = contents.drop_front(length);

  SmallVector<StringRef> type, order, shape;
  if (!llvm::Regex("['\"]descr['\"] *: *['\"]([<>|=]?)([^'\"]+)['\"]")
           .match(text, &type) ||
      !llvm::Regex("['\"]fortran_order['\"] *: *(True|False)")
           .match(text, &order) ||
      !llvm::Regex("['\"]shape['\"] *: *\\(([0-9L, ]*)\\)").match(text, &shape))
    return createStringError("the header does not describe a plain array");
  if (type[2] == "O")
    return createStringError("the array holds pickled objects, not numbers");
  StoredArray header{
      "", elementNamed(type[2]), {}, type[1] == ">", order[1] == "True"};
  for (StringRef size : llvm::split(shape[1], ','))
    if (!size.trim().empty() &&
        size.trim(" L").getAsInteger(10, header.shape.emplace_back()))
      return createStringError("the header has the size '" + size.trim() + "'");
  return header;
}

llvm::Error writeNpy(StringRef path, const ArrayView &array) {
  // The magic, the version, the header's length and its newline.
  constexpr size_t framing = magic.size() + 5, alignment = 64;
  std::string header = "{'descr': '<" +
                       descriptorOf(array.type.getElementType()) +
                       "', 'fortran_order': False, 'shape': (";
  for (int64_t size : array.type.getShape())
    header += std::to_string(size) + ", ";
  header += "), }";
  header.resize(llvm::alignTo(header.size() + framing, alignment) - framing,
                ' ');
  header += '\n';
  return writeFile(path, [&](raw_ostream &os) {
    os << magic << '\1' << '\0';
    os.write(header.size() & 0xFF).write(header.size() >> 8) << header;
    os.write(array.data, array.bytes());
  });
}

} // namespace rp
