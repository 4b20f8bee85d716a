// The evaluator of a kernel, whose tensors lie in buffers.

#ifndef RP_LIB_CONVERSION_KERNELS_BUFFEREVALUATOR_H
#define RP_LIB_CONVERSION_KERNELS_BUFFEREVALUATOR_H

#include "Library.h"

#include "rp/Codegen/Evaluation/Evaluator.h"

namespace rp {

class BufferEvaluator : public Evaluator {
public:
  BufferEvaluator(Emitter &b, Library &library)
      : Evaluator(b), library(library) {}

  /// The `count` elements of `tensor` from `first` on lie in `buffer`.
  void setStorage(Value tensor, Buffer buffer, Index first, int64_t count) {
    storage[tensor] = {buffer, std::move(first), count};
    // LLVM takes a vector of an odd width apart to carry it past a loop.
    forget(tensor);
  }

  Value memoryOf(Value tensor) const {
    return storage.at(tensor).buffer.memref;
  }

  /// Unless 0, reading a large input also fetches what lies this many elements
  /// on. By default, an input is taken to be read from its start to its end.
  std::optional<int64_t> prefetchDistance;
  /// An input of no more bytes than this is never fetched ahead.
  int64_t cacheBytes = INT64_MAX;
  /// How many bits of a row are combined at once.
  int64_t rowBits = 0;

private:
  struct Storage {
    Buffer buffer;
    Index first;
    int64_t count;
  };

  std::optional<Element> load(Value tensor, const Index &index) override;
  Element loadConstant(DenseElementsAttr values, const Index &index) override;
  int64_t rowLanes(Type type) const override;
  Num roundToAnyFormat(Num x, ArrayRef<Num> grid, RandomBits random) override;
  void prefetch(Value tensor, const Buffer &buffer, const Index &read);

  Library &library;
  DenseMap<Value, Storage> storage;
};

} // namespace rp

#endif // RP_LIB_CONVERSION_KERNELS_BUFFEREVALUATOR_H
