// The evaluator for a kernel whose tensors are stored in buffers.

#ifndef RP_LIB_CONVERSION_KERNELS_BUFFEREVALUATOR_H
#define RP_LIB_CONVERSION_KERNELS_BUFFEREVALUATOR_H

#include "Library.h"

#include "rp/Codegen/Evaluation/Evaluator.h"

namespace rp {

class BufferEvaluator : public Evaluator {
public:
  BufferEvaluator(Emitter &b, Library &library)
      : Evaluator(b), library(library) {}

  /// Records that `buffer` holds `count` elements of `tensor`, from `first` on.
  void setStorage(Value tensor, Buffer buffer, Index first, int64_t count) {
    storage[tensor] = {buffer, std::move(first), count};
    // Reload the elements, since LLVM scalarizes a vector of an odd width that
    // is live across a loop.
    forget(tensor);
  }

  Value memoryOf(Value tensor) const {
    return storage.at(tensor).buffer.memref;
  }

  /// If nonzero, reading a large input also prefetches this many elements
  /// ahead. By default, an input is assumed to be read from start to end.
  std::optional<int64_t> prefetchDistance;
  /// Otherwise, a large input is prefetched at least this many elements ahead.
  int64_t leastAhead = 0;
  /// An input of at most this many bytes is never prefetched.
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
