// Parses and prints attention kernels, and holds the presets' tile sizes.

#include "rp/Formats/AttentionKernel.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

namespace rp {
namespace {

constexpr StringLiteral presetNames[] = {"tiled", "flash2", "flash3",
                                         "flash_decoding"};

constexpr std::pair<StringLiteral, bool AttentionKernel::*> kernelFlags[] = {
    {"reverse", &AttentionKernel::isReversed},
    {"exp2", &AttentionKernel::usesExp2},
    {"reciprocal", &AttentionKernel::usesReciprocal}};

struct KernelNumber {
  StringLiteral name;
  std::optional<int> AttentionKernel::*field;
  int most;
};
constexpr KernelNumber kernelNumbers[] = {
    {"keys", &AttentionKernel::keys, 1 << 14},
    {"split", &AttentionKernel::split, 128},
    {"weight_scale", &AttentionKernel::weightScale, 1 << 16}};

/// The keys in a tile of each preset, for heads of up to `channels` channels.
struct TileRow {
  int64_t channels;
  int flash2, decoding, flash3, flash3InFp8;
};
constexpr TileRow tileRows[] = {{64, 128, 256, 128, 160},
                                {96, 64, 128, 144, 128},
                                {128, 64, 128, 128, 224},
                                {192, 64, 64, 112, 160},
                                {INT64_MAX, 64, 64, 80, 128}};

/// Returns what is wrong with the option, or an empty string.
std::string setKernelOption(AttentionKernel &kernel, StringRef option) {
  auto [key, text] = option.split('=');
  for (auto [name, field] : kernelFlags)
    if (option.equals_insensitive(name)) {
      kernel.*field = true;
      return "";
    }
  for (auto [name, field, most] : kernelNumbers)
    if (key.trim().equals_insensitive(name)) {
      int &value = (kernel.*field).emplace();
      if (text.trim().getAsInteger(10, value) || value < 1 || value > most)
        return formatv("needs a whole number from 1 to {0}", most);
      return field == &AttentionKernel::weightScale && !isPowerOf2_32(value)
                 ? "needs a power of two"
                 : "";
    }
  return "is unknown; the options are keys=N, reverse, exp2, reciprocal, "
         "weight_scale=N and split=N";
}

} // namespace

Expected<AttentionKernel> AttentionKernel::parse(StringRef text) {
  SmallVector<StringRef> parts;
  text.split(parts, '+');
  const auto *name = find(presetNames, parts.front().trim().lower());
  if (name == std::end(presetNames))
    return createStringError("unknown attention kernel '" +
                             parts.front().trim() + "'; the kernels are " +
                             join(ArrayRef(presetNames), ", "));
  AttentionKernel kernel{static_cast<Preset>(name - presetNames)};
  StringSet<> seen;
  for (StringRef option : drop_begin(parts))
    if (std::string objection =
            seen.insert(option.split('=').first.trim().lower()).second
                ? setKernelOption(kernel, option.trim())
                : "is given twice";
        !objection.empty())
      return createStringError("the option '" + option.trim() + "' of '" +
                               text + "' " + objection);
  return kernel;
}

std::string AttentionKernel::str() const {
  std::string text = presetNames[preset].str();
  for (const KernelNumber &number : kernelNumbers)
    if (const std::optional<int> &value = this->*number.field)
      text += formatv("+{0}={1}", number.name, *value);
  for (auto [name, field] : kernelFlags)
    if (this->*field)
      text += ("+" + name).str();
  return text;
}

AttentionKernel AttentionKernel::resolve(int64_t channels, bool isFp8) const {
  constexpr int plainKeys = 128, decodingRuns = 8, fp8WeightScale = 256;
  const TileRow &row = *find_if(
      tileRows, [&](const TileRow &each) { return channels <= each.channels; });
  int tiles[] = {plainKeys, row.flash2, isFp8 ? row.flash3InFp8 : row.flash3,
                 row.decoding};
  AttentionKernel plain = *this;
  plain.preset = Tiled;
  plain.keys = keys.value_or(tiles[preset]);
  plain.split = split.value_or(preset == FlashDecoding ? decodingRuns : 1);
  if (preset == Flash3 && isFp8)
    plain.weightScale = weightScale.value_or(fp8WeightScale);
  if (preset != Tiled)
    plain.isReversed = plain.usesExp2 = plain.usesReciprocal = true;
  return plain;
}

} // namespace rp
