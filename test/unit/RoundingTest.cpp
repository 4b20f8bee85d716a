// Generated roundings against the oracles.

#include "Harness.h"
#include "Oracles.h"

#include "rp/Dialect/RP/RPOps.h"
#include "rp/Emit/Rounding.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace rp::test {
namespace {
using llvm::formatv;

/// A program that gives the result of each of `ops` on `%x`. In an op, `T` is
/// the type of `%x`.
std::string programOf(const FloatKind &kind, size_t count,
                      ArrayRef<std::string> ops,
                      ArrayRef<std::string> resultKinds = {}) {
  auto typeOf = [&](StringRef element) {
    return formatv("tensor<{0}x{1}>", count, element).str();
  };
  std::string body, values, types;
  for (auto [i, op] : llvm::enumerate(ops)) {
    std::string type = typeOf(resultKinds.empty() ? kind.name : resultKinds[i]);
    body +=
        formatv("%{0} = {1} : ({2}) -> {3}\n", i, op, typeOf(kind.name), type);
    values += formatv("{0}%{1}", i ? ", " : "", i);
    types += (i ? ", " : "") + type;
  }
  return formatv("func.func @main(%x: {0}, %format: tensor<4x9xi64>) -> ({1}) "
                 "{{\n{2}return {3} : {1}\n}",
                 typeOf(kind.name), types, body, values);
}

template <typename Expected>
void expectPatterns(const Array &got, ArrayRef<uint64_t> patterns,
                    const Twine &what, Expected expected) {
  for (auto [i, pattern] : llvm::enumerate(patterns))
    if (uint64_t found = got.bitsAt(static_cast<int64_t>(i)).getZExtValue();
        !expected(pattern, found))
      FAIL() << what.str() << " takes 0x" << std::hex << pattern << " to 0x"
             << found;
}

bool same(const APFloat &got, const APFloat &wanted) {
  return wanted.isNaN() ? got.isNaN() : got.bitwiseIsEqual(wanted);
}

class OnEachType : public testing::TestWithParam<const FloatKind *> {};
INSTANTIATE_TEST_SUITE_P(Rounding, OnEachType,
                         testing::Values(&f16, &bf16, &f32, &f64),
                         [](const auto &info) { return info.param->name; });

TEST_P(OnEachType, ReducePrecisionMatchesTheOracleForEveryFormat) {
  const FloatKind &kind = *GetParam();
  std::vector<uint64_t> patterns = testPatterns(kind);
  for (int exponent = 1; exponent <= kind.exponentBits() + 1; ++exponent) {
    std::vector<std::string> ops;
    for (int mantissa = 0; mantissa <= kind.mantissaBits() + 1; ++mantissa)
      ops.push_back(formatv("rp.reduce_precision %x, format = e{0}m{1}",
                            exponent, mantissa));
    Program program(programOf(kind, patterns.size(), ops));
    program.setInput(0, ArrayRef(patterns));
    for (auto [mantissa, got] : llvm::enumerate(program.run()))
      expectPatterns(got, patterns, ops[mantissa], [&](uint64_t x, uint64_t y) {
        return y ==
               reducePrecision(kind, x, exponent, static_cast<int>(mantissa));
      });
  }
}

/// Each format is rounded to twice: known at compile time, and as an operand.
TEST_P(OnEachType, NamedFormatsMatchAPFloatInEveryMode) {
  const FloatKind &kind = *GetParam();
  std::vector<uint64_t> patterns = testPatterns(kind);
  Program atRunTime(programOf(kind, patterns.size(),
                              {"rp.round %x (%format : tensor<4x9xi64>)"}));
  atRunTime.setInput(0, ArrayRef(patterns));
  std::vector<FloatKind> targets = narrowKinds;
  targets.push_back({"tf32", APFloat::FloatTF32()});

  for (const FloatKind &target : targets) {
    std::vector<std::string> formats, ops;
    for (StringRef mode :
         {"nearest_even", "nearest_away", "toward_zero", "up", "down", "odd",
          "nearest_even+saturate", "up+saturate"}) {
      formats.push_back(formatv("{0}+{1}", target.name, mode));
      ops.push_back("rp.round %x, format = " + formats.back());
    }
    Program program(programOf(kind, patterns.size(), ops));
    program.setInput(0, ArrayRef(patterns));
    for (auto [format, got] : llvm::zip(formats, program.run())) {
      StringRef mode = StringRef(format).split('+').second;
      bool saturate = mode.consume_back("+saturate");
      expectPatterns(
          got, patterns, format, [&](uint64_t pattern, uint64_t found) {
            APFloat x = kind.fromBits(pattern);
            if (x.isNaN())
              return found == pattern;
            APFloat exact =
                converted(roundTo(x, target.semantics, mode, saturate),
                          APFloat::IEEEdouble());
            APFloat wanted = converted(exact, kind.semantics);
            if (!exact.isFinite() ||
                wanted.convertToDouble() == exact.convertToDouble())
              return same(kind.fromBits(found), wanted);
            // The operand's type cannot hold the value: it overflows, or stops
            // at the largest that both hold.
            if (wanted.isInfinity() && !saturate && mode != "odd")
              return same(kind.fromBits(found), wanted);
            APFloat inward =
                converted(exact, kind.semantics, APFloat::rmTowardZero);
            return same(kind.fromBits(found),
                        converted(roundTo(inward, target.semantics,
                                          "toward_zero", true),
                                  kind.semantics));
          });

      atRunTime.setInput(1, ArrayRef(encodeFormatOperand(
                                llvm::cantFail(Format::parse(format)))));
      EXPECT_EQ(std::memcmp(atRunTime.run()[0].data, got.data, got.bytes()), 0)
          << format << " differs at run time";
    }
  }
}

TEST_P(OnEachType, ReducePrecisionAtRunTimeMatchesTheOracle) {
  const FloatKind &kind = *GetParam();
  std::vector<uint64_t> patterns = testPatterns(kind);
  Program program(programOf(kind, patterns.size(),
                            {"rp.round %x (%format : tensor<4x9xi64>)"}));
  program.setInput(0, ArrayRef(patterns));
  for (int exponent : {1, 2, 5, 8, 11})
    for (int mantissa : {0, 1, 7, 23, 52}) {
      Format format = Format::reducePrecision(exponent, mantissa);
      program.setInput(1, ArrayRef(encodeFormatOperand(format)));
      expectPatterns(program.run()[0], patterns, format.str(),
                     [&](uint64_t x, uint64_t y) {
                       return y == reducePrecision(kind, x, exponent, mantissa);
                     });
    }
}

TEST(Convert, RoundsOnceBetweenAnyTwoFloatTypes) {
  std::vector<FloatKind> kinds = narrowKinds;
  kinds.push_back(f32);
  kinds.push_back(f64);
  auto names = llvm::map_to_vector(
      kinds, [](const FloatKind &kind) { return std::string(kind.name); });
  for (const FloatKind &from : kinds) {
    std::vector<uint64_t> patterns = testPatterns(from);
    Program program(programOf(
        from, patterns.size(),
        std::vector<std::string>(kinds.size(), "rp.convert %x"), names));
    program.setInput(0, ArrayRef(patterns));
    for (auto [to, got] : llvm::zip(kinds, program.run()))
      expectPatterns(
          got, patterns, Twine(from.name) + " to " + to.name,
          [&](uint64_t x, uint64_t y) {
            APFloat given = converted(from.fromBits(x), APFloat::IEEEdouble());
            if (given.isNaN())
              return APFloat::semanticsHasNaN(to.semantics)
                         ? to.fromBits(y).isNaN()
                         : to.fromBits(y).isZero();
            return same(to.fromBits(y),
                        roundTo(given, to.semantics, "nearest_even", false));
          });
  }
}

/// The emitter, run on constants, on the cases that docs/semantics.md lists.
TEST(Emitter, FoldsConstants) {
  MLIRContext context;
  context.loadDialect<RPDialect>();
  auto fold = [&](uint32_t bits, StringRef format) {
    auto type = RankedTensorType::get({}, Float32Type::get(&context));
    DenseElementsAttr rounded =
        foldRounding(DenseElementsAttr::get(type, f32.fromBits(bits)),
                     llvm::cantFail(Format::parse(format)));
    return patternOf(rounded.getSplatValue<APFloat>());
  };
  EXPECT_EQ(fold(0x387FEFFF, "e5m10"), 0x00000000U);
  EXPECT_EQ(fold(0x387FF000, "e5m10"), 0x38800000U);
  EXPECT_EQ(fold(0x477FEFFF, "e5m10"), 0x477FE000U);
  EXPECT_EQ(fold(0x477FF000, "e5m10"), 0x7F800000U);
  EXPECT_EQ(fold(0x00008000, "e8m7"), 0x00000000U);
  EXPECT_EQ(fold(0x00008001, "e8m7"), 0x00010000U);
  EXPECT_EQ(fold(0x007FFFFF, "e8m7"), 0x00800000U);
  EXPECT_EQ(fold(0x7F7FFFFF, "e8m7"), 0x7F800000U);
  EXPECT_EQ(fold(0x3FC00000, "e8m0"), 0x40000000U); // 1.5 to 2
  EXPECT_EQ(fold(0x40400000, "e8m0"), 0x40000000U); // 3 to 2
  EXPECT_EQ(fold(0x40C00000, "e8m0"), 0x41000000U); // 6 to 8
  EXPECT_EQ(fold(0x7F800001, "e5m0"), 0x7F800001U);
  EXPECT_EQ(fold(0x35800000, "f16"), 0x35800000U); // 2^-20, a subnormal
  EXPECT_EQ(fold(0x35800000, "f16+flush"), 0x00000000U);
  EXPECT_EQ(fold(0x35800000, "e5m10+subnormals"), 0x35800000U);
  // With this bias, f32's subnormals are normal values with two mantissa bits.
  EXPECT_EQ(fold(0x0000001B, "e8m2+bias=160"), 0x0000001CU);
}

TEST_P(OnEachType, FoldingMatchesTheOracle) {
  const FloatKind &kind = *GetParam();
  MLIRContext context;
  context.loadDialect<RPDialect>();
  Builder b(&context);
  Type element = kind.width() == 64         ? b.getF64Type()
                 : kind.width() == 32       ? b.getF32Type()
                 : kind.mantissaBits() == 7 ? b.getBF16Type()
                                            : b.getF16Type();
  std::vector<uint64_t> patterns = testPatterns(kind);
  SmallVector<APFloat> values;
  for (size_t i = 0; i < patterns.size(); i += 7)
    values.push_back(kind.fromBits(patterns[i]));
  auto constant = DenseElementsAttr::get(
      RankedTensorType::get({std::ssize(values)}, element), values);
  for (auto [exponent, mantissa] : {std::pair{5, 2}, {4, 0}, {8, 3}})
    for (auto [x, y] : llvm::zip_equal(
             values,
             foldRounding(constant, Format::reducePrecision(exponent, mantissa))
                 .getValues<APFloat>()))
      ASSERT_EQ(patternOf(y),
                reducePrecision(kind, patternOf(x), exponent, mantissa));
}

/// f16 patterns and what they become in an 8-bit type.
void expectFromF16(const char *type,
                   ArrayRef<std::pair<uint64_t, uint64_t>> cases) {
  auto patterns = llvm::to_vector(llvm::make_first_range(cases));
  Program program(programOf(f16, cases.size(), {"rp.convert %x"}, {type}));
  program.setInput(0, ArrayRef(patterns));
  const Array &got = program.run()[0];
  for (auto [i, pair] : llvm::enumerate(cases))
    EXPECT_EQ(got.bitsAt(static_cast<int64_t>(i)).getZExtValue(), pair.second)
        << std::hex << pair.first;
}

// 1.125 and 1.375 lie halfway between multiples of 0.25.
TEST(F16ToF8E5M2, Ties) {
  expectFromF16("f8E5M2", {{0x3C80, 0x3C}, {0x3C81, 0x3D}, {0x3D80, 0x3E}});
}
// The smallest subnormal is 2^-16.
TEST(F16ToF8E5M2, Subnormals) {
  expectFromF16(
      "f8E5M2",
      {{0x0080, 0x00}, {0x8081, 0x81}, {0x0180, 0x02}, {0x03FF, 0x04}});
}
// 61440 lies halfway between 57344 and 2^16.
TEST(F16ToF8E5M2, Overflow) {
  expectFromF16("f8E5M2", {{0x7B7F, 0x7B}, {0x7B80, 0x7C}, {0xFC00, 0xFC}});
}
TEST(F16ToF8E5M2, NaN) {
  expectFromF16("f8E5M2", {{0x7C01, 0x7E}, {0xFE00, 0xFE}});
}
// 1.0625 and 1.1875 lie halfway between multiples of 0.125.
TEST(F16ToF8E4M3FN, Ties) {
  expectFromF16("f8E4M3FN", {{0x3C40, 0x38}, {0x3C41, 0x39}, {0x3CC0, 0x3A}});
}
// The smallest subnormal is 2^-9.
TEST(F16ToF8E4M3FN, Subnormals) {
  expectFromF16(
      "f8E4M3FN",
      {{0x1400, 0x00}, {0x9401, 0x81}, {0x1A00, 0x02}, {0x23FF, 0x08}});
}
// 464 lies halfway between 448 and the NaN's place.
TEST(F16ToF8E4M3FN, Overflow) {
  expectFromF16("f8E4M3FN", {{0x5F40, 0x7E}, {0x5F41, 0x7F}, {0xFC00, 0xFF}});
}
TEST(F16ToF8E4M3FN, NaN) {
  expectFromF16("f8E4M3FN", {{0x7C01, 0x7F}, {0xFE00, 0xFF}});
}

/// Opt-in, as `check-rp-exhaustive`. Rounding is monotone, so where APFloat
/// gives the same for two inputs, it gives that for all between.
TEST(Exhaustive, DISABLED_EveryF32) {
  constexpr uint64_t chunk = 1 << 22;
  std::vector<std::string> ops;
  ArrayRef<FloatKind> targets = ArrayRef(narrowKinds).take_front(4);
  for (const FloatKind &target : targets)
    ops.push_back(formatv("rp.round %x, format = {0}", target.name));
  Program program(programOf(f32, chunk, ops));
  std::vector<uint32_t> patterns(chunk);
  for (uint64_t base = 0; base < uint64_t{1} << 32; base += chunk) {
    std::iota(patterns.begin(), patterns.end(), base);
    program.setInput(0, ArrayRef(patterns));
    for (auto [target, result] : llvm::zip(targets, program.run())) {
      const auto *got = reinterpret_cast<const uint32_t *>(result.data);
      auto oracle = [&](uint64_t i) {
        return converted(converted(f32.fromBits(patterns[i]), target.semantics),
                         f32.semantics);
      };
      std::function<void(uint64_t, uint64_t)> check = [&](uint64_t first,
                                                          uint64_t last) {
        APFloat wanted = oracle(first);
        bool nanInputs = f32.fromBits(patterns[first]).isNaN();
        if (nanInputs != f32.fromBits(patterns[last]).isNaN() ||
            !same(oracle(last), wanted)) {
          check(first, (first + last) / 2);
          return check((first + last) / 2 + 1, last);
        }
        uint64_t bits = patternOf(wanted);
        for (uint64_t i = first; i <= last; ++i)
          if (nanInputs        ? got[i] != patterns[i]
              : wanted.isNaN() ? (got[i] & 0x7FFFFFFF) <= 0x7F800000
                               : got[i] != bits)
            FAIL() << target.name << " takes 0x" << std::hex << patterns[i]
                   << " to 0x" << got[i];
      };
      check(0, chunk - 1);
      ASSERT_FALSE(HasFailure());
    }
  }
}

} // namespace
} // namespace rp::test
