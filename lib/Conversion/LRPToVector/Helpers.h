// What the kernels of contractions and transposes share.

#ifndef RP_LIB_CONVERSION_LRPTOVECTOR_HELPERS_H
#define RP_LIB_CONVERSION_LRPTOVECTOR_HELPERS_H

#include "Kernel.h"
#include "rp/Codegen/Evaluation/Contraction.h"

namespace rp {

/// A position in one of a helper's buffers.
Index anywhere(Num position);

/// Calls the helper `name` on `buffers` and `numbers`. The first call in a
/// module emits it with `build`.
void callHelper(Emitter &b, CpuBackend &backend, StringRef name,
                ArrayRef<Value> buffers, ArrayRef<Num> numbers,
                function_ref<void(Emitter &, ValueRange, ArrayRef<Num>)> build);

/// For a number that the helper reads only if it is set.
inline Num orZero(Emitter &b, Num x) { return x ? x : b.integer(0); }

/// Calls one of LLVM's intrinsics.
Num callIntrinsic(StringRef name, Type result, ArrayRef<Num> operands);

/// Keeps LLVM from merging a shuffle with those that read it. It would turn a
/// transposition into several times as many instructions.
Num keepShuffle(Num x);

/// `x`, and then zeros up to `lanes` lanes.
Num withZeros(Num x, int64_t lanes);

/// Transposes each 4 × 4 square of four vectors of 32-bit lanes. A square's
/// rows take 128 bits, within which shuffles are cheapest.
void transposeQuads(MutableArrayRef<Num> lines);
/// Transposes as many vectors as each has lanes, which is a power of two.
void transposeSquare(Emitter &b, MutableArrayRef<Num> lines);

/// The side of the squares that `callTranspose` moves.
constexpr int64_t transposeWidth = 8;

/// Writes `transposeWidth` lines of `length` elements, rounded up, as columns.
void callTranspose(Emitter &b, CpuBackend &backend, Value source,
                   Num firstSource, int64_t sourceStride, Value target,
                   Num firstTarget, int64_t targetStride, Num length);

/// Stores zeros in `count` elements of `buffer`, in vectors of `lanes`. A tile
/// also multiplies its padding, where stray subnormals would slow some CPUs a
/// hundredfold.
void clearLanes(Emitter &b, int64_t lanes, Value buffer, const Index &first,
                int64_t count);

struct InputElement {
  Value input;
  Index position;
};

/// The element of a kernel's input from which `tensor` at `position` is
/// computed, if there is an obvious one.
std::optional<InputElement> findInput(Emitter &b, Value tensor,
                                      const Index &position);

/// The width of the codes that `x` is unpacked from; else 8.
int64_t packedBitsOf(Value x);

/// Takes a vector's position along each operand's free axis, its position in a
/// block, and its sums.
using SumsVisitor = function_ref<void(const Index (&)[2], const Index &, Num)>;

/// Runs the kernel's epilogue on a block of at most `capacity` finished sums,
/// and stores its results. `forEach` emits a loop over the block.
void finishSums(Kernel &kernel, Task &task, const Contraction &product,
                const Index &inBatch, int64_t capacity,
                function_ref<void(SumsVisitor)> forEach);

} // namespace rp

#endif // RP_LIB_CONVERSION_LRPTOVECTOR_HELPERS_H
