// Loads arrays from any of the supported file formats.

#include "StoredArray.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/IR/TypeUtilities.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::createStringError;
using llvm::formatv;

namespace rp {
namespace {

void copyFromColumnMajor(const Array &source, const Array &array) {
  ArrayRef<int64_t> shape = array.type.getShape();
  Dims strides = stridesOf(shape), place(shape.size());
  int64_t bytes = bytesOf(array.type.getElementType()), target = 0;
  for (int64_t i = 0; i < array.size(); ++i) {
    std::memcpy(array.data + target * bytes, source.data + i * bytes, bytes);
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      target += strides[dim];
      if (++place[dim] < shape[dim])
        break;
      target -= strides[dim] * std::exchange(place[dim], 0);
    }
  }
}

/// Expands, in place, two 4-bit elements per byte to one element per byte.
void unpack(const Array &array) {
  for (int64_t i = array.size() - 1; i >= 0; --i)
    array.data[i] = static_cast<char>((array.data[i / 2] >> (i % 2 * 4)) & 0xF);
}

/// The type of this name, if its values can be converted to `wanted`.
Type convertibleType(StringRef name, Type wanted) {
  ScopedDiagnosticHandler quiet(wanted.getContext(),
                                [](Diagnostic &) { return success(); });
  Type type = parseType(name, wanted.getContext());
  return type && isElement(type) && (!isComplex(type) || isComplex(wanted))
             ? type
             : Type();
}

} // namespace

llvm::Expected<StoredArrays> listArrays(llvm::MemoryBuffer &file) {
  StringRef contents = file.getBuffer();
  if (contents.starts_with("PK\3\4") || contents.starts_with("PK\5\6"))
    return listNpz(file);
  if (isSafetensors(contents))
    return listSafetensors(file);
  llvm::Expected<StoredArray> array = consumeNpyHeader(contents);
  if (!array)
    return array.takeError();
  array->setData(file, contents);
  return StoredArrays{*array};
}

void StoredArray::setData(llvm::MemoryBuffer &file, StringRef data) {
  available = std::ssize(data);
  read = [&file, data](MutableArrayRef<char> into) {
    // The pages of a mapped file count as the process's memory until they are
    // released, so copy in pieces and release after each.
    constexpr size_t piece = 16 << 20;
    for (size_t done = 0; done < into.size(); done += piece) {
      llvm::copy(data.take_front(into.size()).substr(done, piece),
                 into.data() + done);
      file.dontNeedIfMmap();
    }
    return llvm::Error::success();
  };
}

llvm::Expected<Array> StoredArray::load(RankedTensorType wanted,
                                        bool mayCast) const {
  Type wantedElement = wanted.getElementType();
  // NumPy has no name for bf16 and the narrower types.
  bool isWanted = element == formatv("{0}", wantedElement).str() ||
                  element == elementNamed(descriptorOf(wantedElement));
  Type stored =
      isWanted ? wantedElement : convertibleType(element, wantedElement);
  bool isCastable =
      stored && succeeded(verifyCompatibleShape(shape, wanted.getShape())) &&
      extentOf(shape) <= maxElements;
  if (!isCastable || !(isWanted || mayCast)) {
    std::string sizes;
    for (int64_t size : shape)
      sizes += std::to_string(size) + "x";
    return createStringError(
        formatv("expected {0}, but found tensor<{1}{2}>{3}", wanted, sizes,
                isWanted ? formatv("{0}", wantedElement).str() : element,
                isCastable ? "; --cast-inputs converts it" : ""));
  }
  RankedTensorType type = wanted.clone(shape, stored);
  int64_t bytes = llvm::divideCeilSigned(totalBytes(type), isPacked ? 2 : 1);
  if (available < bytes)
    return createStringError(
        formatv("the file is truncated: it has {0} of its {1} bytes of data",
                available, bytes));

  Array array;
  if (llvm::Error error = Array::allocate(type).moveInto(array))
    return error;
  if (llvm::Error error = read({array.data, array.data + bytes}))
    return error;
  if (isPacked)
    unpack(array);
  if (int64_t part = bytesOf(array.partType()); bigEndian)
    for (char *at = array.data; at < array.data + bytes; at += part)
      std::reverse(at, at + part);
  if (columnMajor) {
    Array source = array;
    if (llvm::Error error = Array::allocate(type).moveInto(array))
      return error;
    copyFromColumnMajor(source, array);
  }
  return array;
}

} // namespace rp
