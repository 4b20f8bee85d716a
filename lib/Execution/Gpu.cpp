// Arrays on an NVIDIA GPU.

#include "rp/Execution/Gpu.h"

#include <map>

using namespace mlir;

namespace rp {
namespace {

llvm::Expected<Array> filled(const Gpu &gpu, llvm::Expected<Array> room,
                             const ArrayView &from, void *stream) {
  if (room)
    if (llvm::Error error =
            gpu.copy(room->data, from.data, from.bytes(), stream))
      return error;
  return room;
}

} // namespace

llvm::Expected<std::shared_ptr<Gpu>> Gpu::open(StringRef device) {
  if (device == "cpu")
    return nullptr;
  uint16_t ordinal = 0;
  if (StringRef number = device;
      device != "cuda" &&
      (!number.consume_front("cuda:") || number.getAsInteger(10, ordinal)))
    return llvm::createStringError("unknown device '" + device +
                                   "' to run on; the choices are cpu, cuda and "
                                   "cuda:N. A GPU's arithmetic is "
                                   "chosen by --precision-model");

  static std::mutex opening;
  static std::map<int, std::weak_ptr<Gpu>> opened;
  std::scoped_lock turn(opening);
  std::shared_ptr<Gpu> gpu = opened[ordinal].lock();
  if (gpu)
    return gpu;
  gpu = std::make_shared<Gpu>();
  if (llvm::Error error = gpu->attach(ordinal))
    return error;
  opened[ordinal] = gpu;
  return gpu;
}

llvm::Expected<Array> Gpu::allocate(RankedTensorType type) const {
  llvm::Expected<std::shared_ptr<char>> storage =
      allocateBytes(totalBytes(type));
  if (!storage)
    return storage.takeError();
  return Array::adopt(type, std::move(*storage));
}

llvm::Expected<Array> Gpu::upload(const ArrayView &array, void *stream) const {
  return filled(*this, allocate(array.type), array, stream);
}

llvm::Expected<Array> Gpu::download(const ArrayView &array,
                                    void *stream) const {
  return filled(*this, Array::allocate(array.type), array, stream);
}

} // namespace rp
