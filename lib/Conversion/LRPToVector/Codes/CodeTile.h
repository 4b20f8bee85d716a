// The register tile of a dot of integer codes, and the layout of its operands.
//
// A vector holds one 32-bit word for each of its columns, and a word holds the
// factors of two or four terms. The columns' codes are biased to be unsigned,
// as x86's byte instructions need. So each sum starts from minus the bias times
// the sum of its row. All of this is exact modulo 2^32, as the plain sum is.

#ifndef RP_LIB_CONVERSION_LRPTOVECTOR_CODES_CODETILE_H
#define RP_LIB_CONVERSION_LRPTOVECTOR_CODES_CODETILE_H

#include "../Kernel.h"

namespace rp {

/// How the columns' codes lie in words, before they are unpacked.
struct Encoding {
  /// The width of a code: 4 or 8.
  int64_t bits = 8;
  /// Whether those are the bits of an f4E2M1FN, and not of an integer.
  bool isFloat = false;
  /// A code plus `bias` is between 0 and `most`.
  int64_t bias = 0, most = 0;
};

/// The depth is cut into chunks, a chunk into spans, and a span into steps. A
/// span shares its scales and zero points, and a step takes one word.
struct CodeTile {
  enum class Method : uint8_t {
    /// Pairs of 16-bit factors, as by `pmaddwd`.
    halves,
    /// Pairs of bytes by `pmaddubsw`. A few steps' sums fit 16 bits.
    bytePairs,
    /// Four bytes at once, by `vpdpbusd`.
    bytes
  };

  int64_t columns() const { return vectors * lanes; }
  int64_t factorBits() const { return method == Method::halves ? 16 : 8; }
  /// How many steps one word of codes unpacks to. Step p of them has its terms
  /// p, p + phases, and so on.
  int64_t phases() const { return factorBits() / encoding.bits; }
  int64_t stepsPerSpan() const { return span * factorBits() / 32; }
  int64_t termsPerChunk() const { return spans * span; }
  /// How many of one column's codes fill a vector.
  int64_t termsPerVector() const { return 32 * lanes / encoding.bits; }

  // A row's record for one chunk has a word for each step, then each span's
  // start or sum, and then each span's scale.
  int64_t firstStart() const { return spans * stepsPerSpan(); }
  int64_t firstScale() const { return firstStart() + spans; }
  int64_t recordWords() const { return firstScale() + spans; }

  /// What a span's sum of factors is multiplied by, for its record.
  int64_t startPerSum() const { return hasZeroPoints ? -1 : -encoding.bias; }

  /// Adds one step to `sum`, which is in i16s for `bytePairs`, and may be null.
  Num addStep(Num sum, Num row, Num columns) const;
  /// Both are i32s, which hold the bits of f32s if the tile `scales`.
  Num addToTotal(Num total, Num sum) const {
    return scales ? (total.asFloat() + sum.asFloat()).bits() : total + sum;
  }
  /// The words of each phase, from a vector of words in `encoding`.
  Nums unpack(Num words) const;
  std::string nameOfUnpacking() const;

  Method method = Method::halves;
  Encoding encoding;
  int64_t rows = 0, vectors = 0, lanes = 0;
  /// The terms in a span, and the spans in a chunk.
  int64_t span = 0, spans = 0;
  /// The steps in one iteration of the inner loop.
  int64_t stepsTogether = 0;
  /// Whether a span's sums are scaled and added in f32, or added as integers.
  bool scales = false;
  /// Whether the columns have zero points. A record then holds the sum of each
  /// span, in place of its start.
  bool hasZeroPoints = false;
  /// Whether the factors are twice the codes.
  bool areDoubled = false;
};

/// Adds up pairs of i16s, and leaves i32s as they are.
Num widenSums(Num sums);

/// A tiled task's buffers, all of i32.
struct CodeBuffers {
  /// The rows' records, as [chunk][row][word].
  Value records;
  /// One chunk of one panel of columns, as [step][column].
  Value factors;
  /// The panel's scales, and its zero points plus the bias, as [span][column].
  Value scales, zeroPoints;
  /// The panel's running totals, as [row][column].
  Value totals;
};

/// Adds `spans` spans of one chunk to the totals of `rows` rows.
void callMultiplyCodes(CpuBackend &backend, const CodeTile &tile,
                       const CodeBuffers &buffers, Num firstRecord, Num rows,
                       Num firstSpan, Num spans);

/// `callTransposeWords` reads each column in pieces of this many bytes.
constexpr int64_t pieceBytes = 16;

/// Columns that are stored along the depth. Positions count elements.
struct StoredColumns {
  Value memory;
  Num first;
  int64_t stride;
  /// Where the next columns start, which are prefetched; or null.
  Num upcoming = {};
  /// If set, no column is read from this one on.
  Num end = {};
};

/// Stores the words of `pieces` pieces of each of the tile's columns in
/// `target`, as [word][column]. If they `areCodes`, it unpacks them too.
void callTransposeWords(CpuBackend &backend, const CodeTile &tile,
                        const StoredColumns &source, Num pieces, bool areCodes,
                        Value target);

} // namespace rp

#endif // RP_LIB_CONVERSION_LRPTOVECTOR_CODES_CODETILE_H
