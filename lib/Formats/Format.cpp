// Number formats and their spellings.

#include "rp/Formats/Format.h"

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

/// A type of elements, but no format that values are rounded to.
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
    // Up to 2 in magnitude, these are the multiples of 2^-6.
    {"mxint8", Scaling::MXInteger, "e2m6+subnormals"},
    {"nvfp4", Scaling::NVFP4, "f4E2M1FN"},
};

/// In the order of `RoundingMode`.
constexpr StringLiteral modeNames[] = {
    "nearest_even", "nearest_away", "toward_zero", "up",
    "down",         "odd",          "stochastic"};

/// Fields wider than these change no value of a double.
constexpr int maxExponentBits = 15, maxMantissaBits = 112;
constexpr int minBias = -63, maxBias = 1023;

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

Error unknownName(StringRef name) {
  std::string hint = "use eXmY or a name from 'rp-run --list-formats'";
  if (name.equals_insensitive("fp8") || name.equals_insensitive("f8") ||
      name.equals_insensitive("float8"))
    hint = "did you mean f8E4M3FN or f8E5M2?";
  unsigned closest = 3;
  for (const Format &format : Format::named()) {
    unsigned distance = name.edit_distance_insensitive(format.name);
    if (distance < closest && !name.ends_with("8")) {
      closest = distance;
      hint = "did you mean " + format.name + "?";
    }
  }
  return createStringError("unknown format '" + name + "'; " + hint);
}

Expected<Format> parseName(StringRef name) {
  for (const NamedType &type : namedTypes)
    if (name.equals_insensitive(type.name))
      return formatOf(type);
  for (const BlockFormat &block : blockFormats)
    if (name.equals_insensitive(block.name))
      return Format{block.name.str(),
                    cantFail(Format::parse(block.element)).layout,
                    block.scaling};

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

Error applyOptions(Format &format, ArrayRef<StringRef> options) {
  auto refuse = [&](StringRef option, const Twine &why) {
    return createStringError("option '" + option + "' of format '" +
                             format.name + "' " + why);
  };
  bool hasMode = false;
  for (StringRef written : options) {
    std::string option = written.trim().lower();
    StringRef bias = option;
    if (const auto *mode = find(modeNames, option);
        mode != std::end(modeNames)) {
      if (std::exchange(hasMode, true))
        return refuse(written, "is a second rounding mode");
      format.mode = static_cast<RoundingMode>(mode - modeNames);
    } else if (option == "subnormals" || option == "flush") {
      if (format.subnormals)
        return refuse(written, "is a second choice about subnormals");
      if (format.scaling == Scaling::MXInteger)
        return refuse(written, "does not apply: the elements are integers");
      format.subnormals = option == "subnormals";
    } else if (option == "saturate") {
      format.saturate = true;
    } else if (bias.consume_front("bias=")) {
      if (format.isBlock())
        return refuse(written,
                      "does not apply: a block's scale sets its range");
      if (std::exchange(format.rebiased, true))
        return refuse(written, "is a second bias");
      if (bias.getAsInteger(10, format.layout.bias) ||
          format.layout.bias < minBias || format.layout.bias > maxBias)
        return refuse(written, formatv("needs a whole number from {0} to {1}",
                                       minBias, maxBias));
    } else {
      return refuse(written, "is unknown; the options are " +
                                 join(ArrayRef(modeNames), ", ") +
                                 ", subnormals, flush, saturate and bias=N");
    }
  }
  return Error::success();
}

} // namespace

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
  SmallVector<StringRef> parts;
  text.split(parts, '+');
  Expected<Format> format = parseName(parts.front().trim());
  if (format)
    if (Error error = applyOptions(*format, ArrayRef(parts).drop_front()))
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
  for (const NamedType &type : namedTypes)
    formats.push_back(formatOf(type));
  for (const BlockFormat &block : blockFormats)
    formats.push_back(cantFail(parseName(block.name)));
  return formats;
}

std::string Format::str() const {
  std::string text = name;
  if (mode != RoundingMode::NearestEven)
    text += ("+" + modeNames[static_cast<int>(mode)]).str();
  if (subnormals)
    text += *subnormals ? "+subnormals" : "+flush";
  if (saturate)
    text += "+saturate";
  if (rebiased)
    text += "+bias=" + std::to_string(layout.bias);
  return text;
}

bool Format::isReducePrecision() const { return generic && str() == name; }

Format Format::element() const {
  const auto *block = find_if(
      blockFormats, [&](const BlockFormat &b) { return b.name == name; });
  Format element = cantFail(parse(block->element));
  element.mode = mode;
  element.saturate = true;
  if (subnormals)
    element.subnormals = subnormals;
  return element;
}

void printFormatTable(raw_ostream &os) {
  os << formatv("{0,-15}{1,16}{2,17}{3,20}{4,16}  block\n", "format", "largest",
                "smallest normal", "smallest subnormal", "epsilon");
  for (const Format &f : Format::named()) {
    double epsilon = std::ldexp(1.0, -f.layout.mantissaBits);
    double normal = std::ldexp(1.0, f.layout.minExponent());
    double largest =
        f.scaling == Scaling::MXInteger ? 2 - epsilon : f.layout.largest();
    os << format("%-15s%16.9g%17.9g%20.9g%16.9g", f.name.c_str(), largest,
                 normal, normal * epsilon, epsilon);
    if (f.isBlock())
      os << format("%7d", f.blockSize());
    os << "\n";
  }
  os << "\nA block format's figures are those of one element, before its "
        "scale.\neXmY has the largest value (2 - 2^-Y) * 2^b and the smallest "
        "normal 2^(1-b), with b = 2^(X-1) - 1,\nno subnormals, and epsilon "
        "2^-Y.\n";
}

} // namespace rp
