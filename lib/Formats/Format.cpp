// Number formats and their names.

#include "rp/Formats/Format.h"
#include "rp/Formats/AttentionKernel.h"

#include "FormatOptions.h"

#include "rp/Formats/GGML.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"

#include <cfloat>
#include <cmath>

using namespace llvm;

namespace rp {
namespace {

struct NamedType {
  StringLiteral name;
  APFloat::Semantics semantics;
  FloatLayout layout;
};

using enum Specials;
constexpr NamedType namedTypes[] = {
    {"f64", APFloat::S_IEEEdouble, {11, 52, 1023, IEEE}},
    {"f32", APFloat::S_IEEEsingle, {8, 23, 127, IEEE}},
    {"tf32", APFloat::S_FloatTF32, {8, 10, 127, IEEE}},
    {"f16", APFloat::S_IEEEhalf, {5, 10, 15, IEEE}},
    {"bf16", APFloat::S_BFloat, {8, 7, 127, IEEE}},
    {"f8E4M3FN", APFloat::S_Float8E4M3FN, {4, 3, 7, NanAllOnes}},
    {"f8E5M2", APFloat::S_Float8E5M2, {5, 2, 15, IEEE}},
    {"f8E4M3", APFloat::S_Float8E4M3, {4, 3, 7, IEEE}},
    {"f8E3M4", APFloat::S_Float8E3M4, {3, 4, 3, IEEE}},
    {"f8E5M2FNUZ", APFloat::S_Float8E5M2FNUZ, {5, 2, 16, NanNegativeZero}},
    {"f8E4M3FNUZ", APFloat::S_Float8E4M3FNUZ, {4, 3, 8, NanNegativeZero}},
    {"f8E4M3B11FNUZ",
     APFloat::S_Float8E4M3B11FNUZ,
     {4, 3, 11, NanNegativeZero}},
    {"f6E2M3FN", APFloat::S_Float6E2M3FN, {2, 3, 1, None}},
    {"f6E3M2FN", APFloat::S_Float6E3M2FN, {3, 2, 3, None}},
    {"f4E2M1FN", APFloat::S_Float4E2M1FN, {2, 1, 1, None}},
};

/// This is an element type only. It is not a format that users can round to.
constexpr NamedType scaleType{
    "f8E8M0FNU", APFloat::S_Float8E8M0FNU, {8, 0, 127, PowersOfTwo}};

struct BlockFormat {
  StringLiteral name;
  Scaling scaling;
  StringLiteral element;
};

constexpr BlockFormat blockFormats[] = {
    {"mxfp8_e4m3", Scaling::MX, "f8E4M3FN"},
    {"mxfp8_e5m2", Scaling::MX, "f8E5M2"},
    {"mxfp6_e2m3", Scaling::MX, "f6E2M3FN"},
    {"mxfp6_e3m2", Scaling::MX, "f6E3M2FN"},
    {"mxfp4", Scaling::MX, "f4E2M1FN"},
    {"mxint8", Scaling::MXInteger, "fixed8_6"},
    {"nvfp4", Scaling::NVFP4, "f4E2M1FN"},
};

/// QLoRA's quantiles of the normal distribution, as f32 values.
constexpr double normalFloats[] = {-1.0,
                                   -0.6961928009986877,
                                   -0.5250730514526367,
                                   -0.39491748809814453,
                                   -0.28444138169288635,
                                   -0.18477343022823334,
                                   -0.09105003625154495,
                                   0.0,
                                   0.07958029955625534,
                                   0.16093020141124725,
                                   0.24611230194568634,
                                   0.33791524171829224,
                                   0.44070982933044434,
                                   0.5626170039176941,
                                   0.7229568362236023,
                                   1.0};

/// The values of llama.cpp's IQ4 formats.
constexpr double nonlinearIntegers[] = {
    -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

struct TableFormat {
  StringLiteral name;
  ArrayRef<double> values;
};

constexpr TableFormat tableFormats[] = {{"nf4", normalFloats},
                                        {"iq4", nonlinearIntegers}};

/// The integer formats that `Format::named` lists. Other widths also parse.
constexpr StringLiteral usualIntegers[] = {"int8", "uint8", "int4", "uint4"};

/// Wider fields would make no difference when rounding a double.
constexpr int maxExponentBits = 15, maxMantissaBits = 112;
constexpr int minIntegerBits = 2, maxIntegerBits = 16, maxFractionBits = 64;

const NamedType *findType(const fltSemantics &semantics) {
  if (&semantics == &APFloat::EnumToSemantics(scaleType.semantics))
    return &scaleType;
  const auto *found = find_if(namedTypes, [&](const NamedType &type) {
    return &APFloat::EnumToSemantics(type.semantics) == &semantics;
  });
  return found == std::end(namedTypes) ? nullptr : found;
}

Format formatOf(const NamedType &type) {
  return {type.name.str(), type.layout};
}

std::vector<StringRef> listedNames() {
  std::vector<StringRef> names;
  for (const NamedType &type : namedTypes)
    names.push_back(type.name);
  append_range(names, usualIntegers);
  for (const TableFormat &table : tableFormats)
    names.push_back(table.name);
  for (const BlockFormat &block : blockFormats)
    names.push_back(block.name);
  append_range(names, ggmlNames());
  return names;
}

Error unknownName(StringRef name) {
  std::string hint = "use eXmY or a name from 'rp-run --list-formats'";
  if (name.equals_insensitive("fp8") || name.equals_insensitive("f8") ||
      name.equals_insensitive("float8"))
    hint = "did you mean f8E4M3FN or f8E5M2?";
  unsigned closest = 3;
  for (StringRef listed : listedNames()) {
    unsigned distance = name.edit_distance_insensitive(listed);
    if (distance < closest && !name.ends_with("8")) {
      closest = distance;
      hint = ("did you mean " + listed + "?").str();
    }
  }
  if (expectedToOptional(AttentionKernel::parse(name)))
    hint = "that is a kernel, which the option 'attention' takes";
  return createStringError("unknown format '" + name + "'; " + hint);
}

/// `intN`, `uintN` or `fixedN_F`.
std::optional<IntegerLayout> parseIntegers(StringRef name) {
  IntegerLayout integers{0, !name.starts_with_insensitive("u"), 0};
  bool isBad = name.consume_front_insensitive("fixed")
                   ? name.consumeInteger(10, integers.bits) ||
                         !name.consume_front("_") ||
                         name.getAsInteger(10, integers.fractionBits)
                   : !name.consume_front_insensitive(
                         integers.isSigned ? "int" : "uint") ||
                         name.getAsInteger(10, integers.bits);
  return isBad ? std::nullopt : std::optional(integers);
}

Expected<Format> formatOf(StringRef name, const IntegerLayout &integers) {
  auto [bits, isSigned, fractionBits] = integers;
  if (bits < minIntegerBits || bits > maxIntegerBits || fractionBits < 0 ||
      fractionBits > maxFractionBits)
    return createStringError(formatv(
        "format '{0}' needs {1} to {2} bits, and at most {3} after the point",
        name, minIntegerBits, maxIntegerBits, maxFractionBits));
  return Format{.name = name.lower(),
                .layout = {2, bits, 1 + fractionBits - bits, None},
                .integers = integers};
}

Expected<Format> parseName(StringRef name) {
  for (const NamedType &type : namedTypes)
    if (name.equals_insensitive(type.name))
      return formatOf(type);
  for (const BlockFormat &block : blockFormats)
    if (name.equals_insensitive(block.name)) {
      Expected<Format> element = parseName(block.element);
      if (!element)
        reportFatalUsageError(
            "the table of block formats gives " + block.name +
            " the element '" + block.element +
            "', but it needs a format's name with no options");
      Format format = std::move(*element);
      format.name = block.name;
      format.scaling = block.scaling;
      format.scale.along = block.scaling == Scaling::NVFP4 ? 16 : 32;
      return format;
    }
  if (std::optional<Format> format = findGGMLFormat(name))
    return *format;
  for (const TableFormat &table : tableFormats)
    if (name.equals_insensitive(table.name))
      return Format{.name = table.name.str(),
                    .layout = {0, 3, 0, None},
                    .table = table.values};
  if (std::optional<IntegerLayout> integers = parseIntegers(name))
    return formatOf(name, *integers);

  StringRef rest = name;
  int exponentBits = 0, mantissaBits = 0;
  if (!rest.consume_front_insensitive("e") ||
      rest.consumeInteger(10, exponentBits) ||
      !rest.consume_front_insensitive("m") ||
      rest.getAsInteger(10, mantissaBits))
    return unknownName(name);
  if (exponentBits < 1 || mantissaBits < 0)
    return createStringError("format '" + name +
                             "' needs at least 1 exponent bit and 0 or more "
                             "mantissa bits");
  return Format::reducePrecision(exponentBits, mantissaBits);
}

} // namespace

std::optional<APFloat::Semantics> findFloatType(StringRef name) {
  for (const NamedType &type : namedTypes)
    if (name.equals_insensitive(type.name))
      return type.semantics;
  return std::nullopt;
}

FloatLayout FloatLayout::ieee(int exponentBits, int mantissaBits) {
  exponentBits = std::min(exponentBits, maxExponentBits);
  return {exponentBits, std::min(mantissaBits, maxMantissaBits),
          (1 << (exponentBits - 1)) - 1, IEEE};
}

std::optional<FloatLayout> FloatLayout::of(const fltSemantics &semantics) {
  if (const NamedType *type = findType(semantics))
    return type->layout;
  return std::nullopt;
}

int FloatLayout::maxExponent() const {
  return (1 << exponentBits) -
         (specials == IEEE || holdsPowersOfTwo() ? 2 : 1) - bias;
}

double FloatLayout::largest() const {
  double unit = std::ldexp(1.0, -std::min(mantissaBits, DBL_MANT_DIG - 1));
  // With one exponent bit there are no normal values, only subnormal ones.
  if (maxExponent() < minExponent())
    return std::ldexp(1 - unit, minExponent());
  double significand = 2 - (specials == NanAllOnes ? 2 * unit : unit);
  return std::ldexp(significand, std::min(maxExponent(), DBL_MAX_EXP - 1));
}

Expected<Format> Format::parse(StringRef text) {
  StringRef name = text.split('+').first;
  Expected<Format> format = parseName(name.trim());
  if (format)
    if (Error error = applyOptions(*format, text.drop_front(name.size())))
      return error;
  return format;
}

Format Format::reducePrecision(int exponentBits, int mantissaBits) {
  return {formatv("e{0}m{1}", exponentBits, mantissaBits).str(),
          FloatLayout::ieee(exponentBits, mantissaBits), Scaling::None,
          /*generic=*/true};
}

Format Format::ofType(const fltSemantics &semantics) {
  return formatOf(*findType(semantics));
}

std::vector<Format> Format::named() {
  std::vector<Format> formats;
  for (StringRef name : listedNames())
    formats.push_back(cantFail(parseName(name)));
  return formats;
}

std::string Format::str() const { return name + spellOptions(*this); }

bool Format::isReducePrecision() const {
  return generic && !isBlock() && str() == name;
}

Format Format::element() const {
  const auto *block = find_if(
      blockFormats, [&](const BlockFormat &b) { return b.name == name; });
  Format element = *this;
  if (block != std::end(blockFormats))
    element.name = block->element;
  if (scaling == Scaling::GGML)
    element.name = elementNameOf(*this);
  element.scaling = Scaling::None;
  element.scale = {};
  element.saturate = isFloat();
  return element;
}

bool Format::isPackable() const {
  // The encoder needs an exponent field that is narrower than that of f32, and
  // a mantissa bit to tell NaN from infinity.
  bool isEncodable = integers ? integers->fractionBits == 0
                              : !generic || (layout.exponentBits >= 2 &&
                                             layout.mantissaBits >= 1);
  return !isBlock() && str() == name && bits() <= 8 && isEncodable;
}

int Format::blockSize() const {
  return scaling == Scaling::Tensor || scaling == Scaling::Row
             ? 0
             : scale.along * scale.across;
}

int Format::bits() const { return integers ? integers->bits : layout.width(); }

double Format::lowest() const {
  if (!integers)
    return table.empty() ? -largest() : table.front();
  return integers->isSigned ? -largest() - smallest() : 0;
}

double Format::largest() const {
  if (integers)
    return ((1 << (integers->bits - integers->isSigned)) - 1) * smallest();
  return table.empty() ? layout.largest() : table.back();
}

double Format::smallest() const {
  if (!table.empty())
    return *upper_bound(table, 0.0);
  return std::ldexp(1.0, layout.minExponent() -
                             (hasSubnormals() ? layout.mantissaBits : 0));
}

void printFormatTable(raw_ostream &os) {
  os << formatv("{0,-15}{1,16}{2,17}{3,20}{4,16}  block\n", "format", "largest",
                "smallest normal", "smallest subnormal", "epsilon");
  for (const Format &f : Format::named()) {
    os << format("%-15s%16.9g", f.name.c_str(), f.largest());
    if (f.isFloat())
      os << format("%17.9g%20.9g%16.9g",
                   std::ldexp(1.0, f.layout.minExponent()), f.smallest(),
                   std::ldexp(1.0, -f.layout.mantissaBits));
    else
      os << format("%17.9g%20.9g%16.9g", f.smallest(), f.smallest(),
                   f.smallest());
    if (f.isBlock())
      os << format("%7d", f.blockSize());
    os << "\n";
  }
  os << "\nA block format's figures are those of one element, before its "
        "scale.\neXmY has the largest value (2 - 2^-Y) * 2^b and the smallest "
        "normal 2^(1-b), with b = 2^(X-1) - 1,\nno subnormals, and epsilon "
        "2^-Y.\nIntegers and tables show their least positive value in the "
        "last "
        "three columns. intN, uintN and fixedN_F have 2 to 16 bits.\n";
}

} // namespace rp
