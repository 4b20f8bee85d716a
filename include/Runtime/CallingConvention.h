// How the host calls generated code, and what generated code calls in return.
//
// The entry function takes one pointer for each input, one for each result, and
// one for the arena, which holds all temporaries. Every buffer is row-major and
// has a static size, so no shapes or strides are passed. Inputs may have any
// alignment, because weights can be mapped straight from a file.
//
// Generated code never unwinds and returns no status. It reports a failed check
// through a call, and a run is stopped by making the remaining work a no-op.
// The same code can therefore run in the JIT and in an object file.
//
// The functions below take addresses as 64-bit integers, or as pointers, which
// every supported CPU passes in the same way.

#ifndef RP_RUNTIME_CALLINGCONVENTION_H
#define RP_RUNTIME_CALLINGCONVENTION_H

#include "llvm/ADT/StringRef.h"

#include <array>
#include <cstdint>

namespace rp {

/// The size of a cache line in bytes, on every supported CPU.
constexpr int64_t cacheLine = 64;
/// Temporaries start at multiples of this many bytes within the arena.
constexpr int64_t bufferAlignment = 64;
/// GPU kernels require this alignment of every buffer.
constexpr int64_t gpuAlignment = 16;

// Threads and interruptions, which only the JIT uses. Object files use OpenMP.

/// The name of the symbol whose address is the run's `Watchdog`.
constexpr llvm::StringLiteral watchdogName = "rp_watchdog";

/// `int32_t rp_proceed(Watchdog *, LoopKind)` is called before each iteration
/// of a loop that might not end. It returns 0 to end the loop.
constexpr llvm::StringLiteral proceedFunctionName = "rp_proceed";
/// Loops with collectives are counted separately, because all the ranks of a
/// group must leave such a loop in the same iteration.
enum LoopKind : int64_t { LocalLoop, CollectiveLoop };

/// `void rp_dispatch(Watchdog *, TaskCaller, task, arguments, count)` runs
/// tasks 0 to `count - 1` on the runtime's threads, and waits for them.
constexpr llvm::StringLiteral dispatchFunctionName = "rp_dispatch";
/// Calls `task` with the elements of `arguments`, followed by `number`.
using TaskCaller = void (*)(void *task, const int64_t *arguments,
                            int64_t number);

// Checks and collectives. Each call passes its number, which is an index into
// a table that the compiler gives the host, and the addresses of two buffers.

/// `void rp_check(number, actual, expected)`
constexpr llvm::StringLiteral checkFunctionName = "rp_check";
/// `void rp_collective(number, input, result)`
constexpr llvm::StringLiteral collectiveFunctionName = "rp_collective";
enum class CollectiveKind { ReplicaId, AllReduce, AllGather };

/// Generated code that applies an `all_reduce`'s region to `combinedElements`
/// pairs of elements. Stochastic roundings draw their bits from `*count`.
using Combiner = void (*)(const char *first, const char *second,
                          const int64_t *count, char *result);
constexpr int64_t combinedElements = 2048;

// Random bits.

/// A module with stochastic ops has a 64-bit variable of this name, which
/// starts at 0. Each call adds the variable to every seed, and then advances it
/// by an odd step, so that successive calls draw different bits.
constexpr llvm::StringLiteral seedOffsetName = "rp_seed_offset";
constexpr uint64_t seedOffsetStep = 0xD1342543DE82EF95;

// Symbolic sizes.

/// A module with symbolic sizes has an array of this name, with an i64 for each
/// of them. The host fills it before each call.
constexpr llvm::StringLiteral sizesName = "rp_sizes";

// GPU launches. The entry function still runs on the host.

/// `void rp_gpu_push(argument)` adds an argument to the next launch.
constexpr llvm::StringLiteral gpuPushFunctionName = "rp_gpu_push";
/// `void rp_gpu_launch(kernel's number, blocks, threads per block)`
constexpr llvm::StringLiteral gpuLaunchFunctionName = "rp_gpu_launch";
/// `void rp_gpu_copy(to, from, bytes, whether it is a download)`
constexpr llvm::StringLiteral gpuCopyFunctionName = "rp_gpu_copy";

// Built-in kernels, which give the same bits as the generated packed kernel.

/// A float dot product is summed in blocks of this many multiply-adds.
constexpr int64_t sumBlockLength = 256;

/// A batch of f32 matrix products with nothing fused into them.
struct PlainDot {
  /// Strides in bytes. Either `free` or `depth` is the size of one element.
  struct Strides {
    int64_t batch, free, depth;
  };

  /// With at most this many rows, a row-major B is read without packing.
  static constexpr int64_t fewRows = 16;

  int64_t countTasks() const { return batches * down * across; }

  int64_t batches, rows, columns, depth;
  Strides lhs, rhs;
  /// Each matrix of the result is cut into `down` by `across` tasks.
  int64_t down, across;
  /// Whether each matrix of the result is column-major.
  int64_t isTransposed;
};

/// Runs one task of a `PlainDot`.
using PlainDotKernel = void (*)(const PlainDot *dot, const char *lhs,
                                const char *rhs, char *result, int64_t task);
constexpr llvm::StringLiteral plainDotFunctionName = "rp_plain_dot";

/// A row of packed A holds one block of the sum and this many spare elements,
/// which keep consecutive rows in different cache sets.
constexpr int64_t packedRowSlack = 16;

/// Lines of memory to prefetch, with sizes in bytes. They need not be mapped.
struct Upcoming {
  const char *first;
  int64_t lines, stride, length;
};

/// The product of packed A and packed B, over at most one block of the sum.
/// For integer sums, the buffers hold i32 in place of floats.
struct PackedProduct {
  /// B is in panels that are two vectors wide, padded with zeros.
  const float *a, *b;
  /// The distances in elements between A's rows, B's panels and B's terms.
  int64_t rowStride, panel, step;
  /// The sums to start from, or null to start from zero.
  const char *source;
  /// Where the sums are written.
  char *target;
  /// The distance in bytes between rows of sums.
  int64_t sumStride;
  int64_t rows, columns, depth;
  /// Whether the sums are added to the floats at `target`, or replace them.
  int64_t adds;
  /// Memory to prefetch between the multiply-adds.
  std::array<Upcoming, 3> upcoming;
  /// `upcoming` is prefetched at 1 + `haste` times the usual rate. This is 0
  /// unless reading it is most of the work.
  int64_t haste = 0;
};

using MultiplyKernel = void (*)(const PackedProduct *product);
constexpr llvm::StringLiteral multiplyFloatsName = "rp_multiply_f32",
                              multiplyIntegersName = "rp_multiply_i32";
/// Each float of A and B is two bf16 terms, of which the upper is the first.
/// The depth counts those pairs, and A's rows have room for a block of them.
constexpr llvm::StringLiteral multiplyPairsName = "rp_multiply_bf16";

} // namespace rp

#endif // RP_RUNTIME_CALLINGCONVENTION_H
