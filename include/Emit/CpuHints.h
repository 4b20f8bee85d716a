// What the emitters know about the CPU that they emit code for.

#ifndef RP_EMIT_CPUHINTS_H
#define RP_EMIT_CPUHINTS_H

namespace rp {

/// These affect only speed, and never results.
struct CpuHints {
  /// Whether one instruction converts a vector to f16, and another back.
  bool convertsHalves = false;
  /// Whether one instruction can permute 16 words of 32 bits.
  bool permutes16Words = false;
  /// Whether a stream of data is best prefetched into the L1 cache, and not
  /// into the L2.
  bool prefetchesIntoL1 = false;
};

} // namespace rp

#endif // RP_EMIT_CPUHINTS_H
