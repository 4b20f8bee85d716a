// Parses a tensor core's spelling, and finds its units in the table of devices.

#include "rp/Formats/TensorCore.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

namespace rp {
namespace {

constexpr StringLiteral anyUnit = "unit";

struct Device {
  StringLiteral name;
  unsigned capability;
  int leastAlignment;
};
#define RP_DEVICE(id, ...) constexpr Device device##id{__VA_ARGS__};
#include "rp/Formats/Devices.def"

/// A unit of a device. Each operand may have any of the row's formats.
struct Row {
  Device device;
  StringLiteral formats;
  Unit unit;
};
constexpr Row rows[] = {
#define RP_UNIT(id, formats, ...) {device##id, formats, {__VA_ARGS__}},
#include "rp/Formats/Devices.def"
};

struct Number {
  StringLiteral name;
  std::optional<int> TensorCore::*field;
  int least, most;
};
constexpr Number numbers[] = {
    {"terms", &TensorCore::terms, 1, Unit::maxTerms},
    {"fraction", &TensorCore::fraction, 0, Unit::maxFraction},
    {"mantissa", &TensorCore::mantissa, 0, Unit::maxMantissa},
    {"promote", &TensorCore::promote, 0, Unit::maxPromote},
    {"split", &TensorCore::split, 1, TensorCore::mostParts},
    {"features", &TensorCore::features, 1, TensorCore::mostFeatures}};

constexpr std::pair<StringLiteral, bool TensorCore::*> flags[] = {
    {"fast", &TensorCore::isFast},
    {"no_tf32", &TensorCore::keepsF32},
    {"widen", &TensorCore::widens}};

auto rowsOf(StringRef device) {
  return make_filter_range(
      rows, [device](const Row &row) { return row.device.name == device; });
}

/// Whether the row supports `format`. An `eXmY` format matches the named type
/// with the same field widths and bias.
bool takes(const Row &row, const Format &format) {
  return any_of(split(row.formats, " or "), [&](StringRef name) {
    FloatLayout type = cantFail(Format::parse(name)).layout,
                own = format.layout;
    type.specials = own.specials;
    return (format.generic || format.name == name) && own == type;
  });
}

Unit withOptions(const TensorCore &core, const Unit &own) {
  return {core.terms.value_or(own.terms),
          core.fraction.value_or(own.fraction),
          core.mantissa.value_or(own.mantissa),
          core.promote.value_or(core.isFast ? 0 : own.promote),
          own.leastAlignment,
          own.method,
          own.takesScales && !core.terms && !core.fraction && !core.mantissa &&
              core.promote.value_or(0) == 0};
}

/// Returns why the option is rejected, or an empty string if it is accepted.
std::string setOption(TensorCore &core, StringRef option) {
  auto [key, text] = option.split('=');
  for (auto [name, field] : flags)
    if (option.equals_insensitive(name)) {
      core.*field = true;
      return "";
    }
  for (const Number &number : numbers)
    if (key.trim().equals_insensitive(number.name)) {
      int &value = (core.*number.field).emplace();
      if (text.trim().getAsInteger(10, value) || value < number.least ||
          value > number.most)
        return formatv("needs a whole number from {0} to {1}", number.least,
                       number.most);
      return "";
    }
  return "is unknown; the options are fast, no_tf32, widen, terms=N, "
         "fraction=N, mantissa=N, promote=N, split=N and features=N";
}

/// Returns why the options conflict, or an empty string if they do not.
std::string findConflict(const TensorCore &core) {
  if (core.isFast && core.promote.value_or(0) > 0)
    return "has 'fast', which disables promotion, and a nonzero 'promote'; "
           "remove one";
  SmallVector<Unit> units;
  for (const Row &row : rowsOf(core.device))
    units.push_back(withOptions(core, row.unit));
  if (units.empty() && !(core.terms && core.fraction))
    return "needs terms=N and fraction=N";
  if (units.empty())
    units.push_back(withOptions(core, {}));
  if (units.front().method != Unit::Truncating &&
      (core.terms || core.fraction || core.mantissa))
    return "changes 'terms', 'fraction' or 'mantissa', which describe only "
           "NVIDIA's kind of unit";
  for (const Unit &unit : units)
    if (unit.promote % unit.terms != 0)
      return formatv("promotes every {0} products, which is not a multiple of "
                     "its {1} terms per step",
                     unit.promote, unit.terms);
  return "";
}

} // namespace

std::vector<StringRef> TensorCore::devices() {
  std::vector<StringRef> names;
  for (const Row &row : rows)
    if (!is_contained(names, row.device.name))
      names.push_back(row.device.name);
  return names;
}

std::optional<TensorCore> TensorCore::ofCapability(unsigned capability) {
  for (const Row &row : rows)
    if (row.device.capability == capability)
      return TensorCore{row.device.name.str()};
  return std::nullopt;
}

bool TensorCore::isNamedBy(StringRef text) {
  std::string name = text.split('+').first.trim().lower();
  return name == anyUnit || is_contained(devices(), name);
}

Expected<TensorCore> TensorCore::parse(StringRef text) {
  SmallVector<StringRef> parts;
  text.split(parts, '+');
  if (!isNamedBy(text))
    return createStringError("unknown device '" + parts.front().trim() +
                             "'; the devices are " + join(devices(), ", ") +
                             " and unit+terms=N+fraction=N");
  TensorCore core{parts.front().trim().lower()};
  StringSet<> seen;
  for (StringRef option : drop_begin(parts)) {
    std::string objection =
        seen.insert(option.split('=').first.trim().lower()).second
            ? setOption(core, option.trim())
            : "is given twice";
    if (!objection.empty())
      return createStringError("the option '" + option.trim() + "' of '" +
                               text + "' " + objection);
  }
  if (std::string conflict = findConflict(core); !conflict.empty())
    return createStringError("'" + text + "' " + conflict);
  return core;
}

std::string TensorCore::str() const {
  std::string text = device;
  for (const Number &number : numbers)
    if (std::optional<int> value = this->*number.field)
      text += formatv("+{0}={1}", number.name, *value);
  for (auto [name, field] : flags)
    if (this->*field)
      text += ("+" + name).str();
  return text;
}

std::optional<Unit> TensorCore::unitFor(const Format &lhs,
                                        const Format &rhs) const {
  if (!lhs.isFloat() || !rhs.isFloat())
    return std::nullopt;
  if (device == anyUnit)
    return withOptions(*this, {});
  for (const Row &row : rowsOf(device))
    if (takes(row, lhs) && takes(row, rhs)) {
      Unit unit = withOptions(*this, row.unit);
      unit.leastAlignment = row.device.leastAlignment;
      return unit;
    }
  return std::nullopt;
}

Format TensorCore::formatForF32() const {
  Format single = Format::ofType(APFloat::IEEEsingle()),
         tf32 = Format::ofType(APFloat::FloatTF32());
  if (device != anyUnit && unitFor(single, single))
    return single;
  // NVIDIA's libraries round first. AMD's instruction ignores the low bits.
  if (unitFor(tf32, tf32).value_or(Unit()).method != Unit::Truncating)
    tf32.mode = RoundingMode::TowardZero;
  return tf32;
}

std::string TensorCore::describeLack(const Format &lhs,
                                     const Format &rhs) const {
  SmallVector<StringRef> kinds;
  for (const Row &row : rowsOf(device))
    kinds.push_back(row.formats);
  if (kinds.empty())
    kinds.push_back("floats");
  return formatv("{0} cannot multiply {1} by {2}; it takes two of one kind: "
                 "{3}; integers",
                 device, lhs.name, rhs.name, join(kinds, "; "));
}

} // namespace rp
