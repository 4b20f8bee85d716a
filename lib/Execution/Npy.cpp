#include "Execution/Npy.h"

#include "Execution/Files.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Regex.h"

using llvm::createStringError;

namespace rp {
namespace {

constexpr StringLiteral magic = "\x93NUMPY";

/// NumPy's kind and size for an element type, such as `f4`; `V` is raw bytes.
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

/// How a tensor type would spell the elements that `descriptor` stands for.
std::string elementName(StringRef descriptor) {
  unsigned bytes = 0;
  if (descriptor.drop_front().getAsInteger(10, bytes))
    return ("'" + descriptor + "'").str();
  switch (descriptor.front()) {
  case 'b':
    return "i1";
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

struct Header {
  StringRef descriptor;
  bool bigEndian, columnMajor;
  Dims shape;
};

/// Takes the header off the front of `contents`.
llvm::Expected<Header> consumeHeader(StringRef &contents) {
  if (!contents.consume_front(magic))
    return createStringError(
        contents.starts_with("PK")     ? "this is a zip archive, such as .npz; "
                                         "save each array with np.save"
        : contents.starts_with("\x80") ? "this is a pickle, not a .npy file"
                                       : "this is not a .npy file");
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
  Header header{type[2], type[1] == ">", order[1] == "True", {}};
  for (StringRef size : llvm::split(shape[1], ','))
    if (!size.trim().empty() &&
        size.trim(" L").getAsInteger(10, header.shape.emplace_back()))
      return createStringError("the header has the size '" + size.trim() + "'");
  return header;
}

void copyFromColumnMajor(StringRef source, const Array &array) {
  ArrayRef<int64_t> shape = array.type.getShape();
  Dims strides = stridesOf(shape), place(shape.size());
  int64_t bytes = bytesOf(array.type.getElementType()), target = 0;
  for (int64_t i = 0; i < array.size(); ++i) {
    std::memcpy(array.data + target * bytes, source.data() + i * bytes, bytes);
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      target += strides[dim];
      if (++place[dim] < shape[dim])
        break;
      target -= strides[dim] * std::exchange(place[dim], 0);
    }
  }
}

} // namespace

llvm::Expected<Array> parseNpy(StringRef contents, RankedTensorType wanted) {
  llvm::Expected<Header> header = consumeHeader(contents);
  if (!header)
    return header.takeError();
  Type element = wanted.getElementType();
  bool sameElements =
      header->descriptor == descriptorOf(element) ||
      (header->descriptor == "f1" && isa<Float8E5M2Type>(element));
  if (!sameElements || ArrayRef(header->shape) != wanted.getShape()) {
    std::string found = "tensor<";
    for (int64_t size : header->shape)
      found += std::to_string(size) + "x";
    found += sameElements ? llvm::formatv("{0}", element).str()
                          : elementName(header->descriptor);
    return createStringError(
        llvm::formatv("expected {0}, but found {1}>", wanted, found));
  }
  int64_t bytes = totalBytes(wanted);
  if (std::ssize(contents) < bytes)
    return createStringError(llvm::formatv(
        "the file is truncated: it has {0} of its {1} bytes of data",
        contents.size(), bytes));

  llvm::Expected<Array> array = Array::allocate(wanted);
  if (!array)
    return array;
  if (header->columnMajor)
    copyFromColumnMajor(contents, *array);
  else
    llvm::copy(contents.take_front(bytes), array->data);
  if (int64_t part = bytesOf(array->partType()); header->bigEndian)
    for (char *at = array->data; at < array->data + bytes; at += part)
      std::reverse(at, at + part);
  return array;
}

llvm::Expected<Array> readNpy(StringRef path, RankedTensorType wanted) {
  auto file = llvm::MemoryBuffer::getFileOrSTDIN(
      path, /*IsText=*/false, /*RequiresNullTerminator=*/false);
  if (!file)
    return llvm::createFileError(path, file.getError());
  llvm::Expected<Array> array = parseNpy((*file)->getBuffer(), wanted);
  if (!array)
    return llvm::createFileError(path, array.takeError());
  return array;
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
