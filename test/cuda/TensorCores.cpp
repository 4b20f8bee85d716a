// `mma` and `wgmma`, with the arithmetic that docs/reference/precision.md
// states.

#include "Emulator.h"

#include <cmath>

namespace emulator {
namespace {

struct Format {
  int exponentBits, mantissaBits, bytes;
  bool hasInfinity = true;
};
const std::map<std::string, Format> formats{{"f16", {5, 10, 2}},
                                            {"bf16", {8, 7, 2}},
                                            {"tf32", {8, 10, 4}},
                                            {"e4m3", {4, 3, 1, false}},
                                            {"e5m2", {5, 2, 1}}};

/// The 32 bytes of one row or column that an instruction takes.
using Line = std::array<uint32_t, 8>;

/// A value, and the exponent that it is stored with.
std::pair<double, int> termOf(const Line &line, int term,
                              const Format &format) {
  uint32_t bits = line[term * format.bytes / 4] >> term * format.bytes % 4 * 8;
  bits >>= 8 * format.bytes - 1 - format.exponentBits - format.mantissaBits;
  uint32_t one = 1U << format.mantissaBits, mantissa = bits % one;
  int top = (1 << format.exponentBits) - 1,
      field = static_cast<int>(bits / one) & top,
      exponent = std::max(field, 1) - top / 2;
  double value = std::ldexp(field ? one + mantissa : mantissa,
                            exponent - format.mantissaBits);
  if (field == top && (format.hasInfinity || mantissa == one - 1))
    value = mantissa ? NAN : INFINITY;
  return {(bits / one >> format.exponentBits) & 1 ? -value : value, exponent};
}

double cut(double x, int lastPlace) {
  return std::ldexp(std::trunc(std::ldexp(x, -lastPlace)), lastPlace);
}
int exponentOf(double x) {
  return x != 0 && std::isfinite(x) ? std::max(std::ilogb(x), -126) : -400;
}

struct Core {
  /// `first` is the place of the first operand's format in the opcode.
  Core(const Instruction &instruction, size_t first, unsigned chip)
      : left(formats.at(instruction.parts[first])),
        right(formats.at(instruction.parts[first + 1])),
        stepBytes(chip >= 90 ? 32 : 16), fraction(left.bytes == 1 ? 13
                                                  : chip >= 90    ? 25
                                                                  : 24),
        mantissa(std::min(fraction, 23)),
        leastAlignment(chip >= 90 ? -133 : -132) {
    if (left.bytes == 1 && chip != (instruction.parts[0] == "mma" ? 89 : 90))
      throw Fault("this GPU has no such unit for fp8");
  }

  void add(uint64_t &sum, const Line &row, const Line &column) const {
    for (int byte = 0; byte < 32; byte += stepBytes) {
      std::vector<double> terms{valueOf<float>(sum)};
      int largest = std::max(exponentOf(terms[0]), leastAlignment);
      for (int term = byte / left.bytes; term < (byte + stepBytes) / left.bytes;
           ++term) {
        auto [a, ofA] = termOf(row, term, left);
        auto [b, ofB] = termOf(column, term, right);
        terms.push_back(a * b);
        if (terms.back() != 0)
          largest = std::max(largest, ofA + ofB);
      }
      double total = 0;
      for (double term : terms)
        total += cut(term, largest - fraction);
      sum = bitsOf(
          static_cast<float>(cut(total, exponentOf(total) - mantissa) + 0.0));
    }
  }

  Format left, right;
  int stepBytes, fraction, mantissa, leastAlignment;
};

/// The operands are four registers of D, four of A, two of B and four of C.
void multiplyInWarp(Warp &warp, const Instruction &instruction, Mask) {
  Core core(instruction, 7, warp.block->chip);
  std::array<Line, 16> rows{};
  std::array<Line, 8> columns{};
  for (int lane = 0; lane < warpSize; ++lane)
    for (int part = 0; part < 4; ++part) {
      rows[lane / 4 + part % 2 * 8][lane % 4 + part / 2 * 4] =
          warp(instruction, 4 + part)[lane];
      columns[lane / 4][lane % 4 + part % 2 * 4] =
          warp(instruction, 8 + part % 2)[lane];
    }
  for (int lane = 0; lane < warpSize; ++lane)
    for (int part = 0; part < 4; ++part)
      core.add(warp(instruction, part)[lane] =
                   warp(instruction, 10 + part)[lane],
               rows[lane / 4 + part / 2 * 8], columns[lane % 4 * 2 + part % 2]);
}

/// The operands are as above, but with half as many of A and B for 16 terms.
void multiplyBytes(Warp &warp, const Instruction &instruction, Mask) {
  int pieces = instruction.has("m16n8k32") ? 2 : 1;
  std::array<Lanes, 4> sums{};
  for (int lane = 0; lane < warpSize; ++lane)
    for (int part = 0; part < 4; ++part) {
      sums[part][lane] = warp(instruction, 4 + 3 * pieces + part)[lane];
      for (int term = 0; term < 16 * pieces; ++term) {
        auto byteOf = [&](int operand, int line) {
          return valueOf<int8_t>(
              warp(instruction, operand)[4 * line + term / 4 % 4] >>
              term % 4 * 8);
        };
        int product =
            byteOf(4 + term / 16 * 2 + part / 2, lane / 4) *
            byteOf(4 + 2 * pieces + term / 16, lane % 4 * 2 + part % 2);
        sums[part][lane] += product;
      }
    }
  for (int part = 0; part < 4; ++part)
    warp(instruction, part) = sums[part];
}

/// The operands are the sums, two descriptors without swizzling, and three
/// ones.
void multiplyInGroup(Warp &warp, const Instruction &instruction, Mask) {
  Core core(instruction, 6, warp.block->chip);
  int sums = static_cast<int>(instruction.operands.size()) - 5;
  for (int lane = 0; lane < warpSize; ++lane) {
    auto read = [&](int side, uint64_t number) {
      auto field = [&](int bit) {
        return (warp(instruction, sums + side)[lane] >> bit & 0x3FFF) << 4;
      };
      Line line;
      for (uint64_t half : {0, 1})
        std::memcpy(&line[4 * half],
                    warp.reach(sharedSpace + field(0) + half * field(16) +
                                   number / 8 * field(32) + number % 8 * 16,
                               16, lane, false),
                    16);
      return line;
    };
    for (int part = 0; part < sums; ++part)
      core.add(warp(instruction, part)[lane],
               read(0, warp.number % 4 * 16 + part / 2 % 2 * 8 + lane / 4),
               read(1, part / 4 * 8 + lane % 4 * 2 + part % 2));
  }
}

} // namespace

Handler findMatrixProduct(const Instruction &instruction) {
  const std::string &name = instruction.parts.front();
  if (name == "mma" && instruction.has("s8"))
    return multiplyBytes;
  if (name == "mma" || instruction.has("mma_async"))
    return name == "mma" ? multiplyInWarp : multiplyInGroup;
  // Here nothing is asynchronous, so there is nothing to wait for.
  if (name == "wgmma" || name == "fence")
    return [](Warp &, const Instruction &, Mask) {};
  return nullptr;
}

} // namespace emulator
