// The named options that every front end accepts.

#ifndef RP_PIPELINES_OPTIONS_H
#define RP_PIPELINES_OPTIONS_H

#include "rp/Import/Import.h"
#include "rp/Pipelines/Pipelines.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Error.h"

namespace rp {

/// A row of Options.def.
struct OptionInfo {
  /// The activity that an option applies to. Each front end accepts the options
  /// for some set of these.
  enum Use : unsigned {
    Import = 1,
    Compile = 2,
    Round = 4,
    Run = 8,
    Study = 16,
    /// Calling one compiled program many times.
    Repeat = 32,
    /// Collecting statistics over batches, which may be padded.
    Data = 64
  };

  static std::vector<OptionInfo> list(unsigned uses);
  /// The help text of the option with this name.
  static llvm::StringRef helpOf(llvm::StringRef name);

  llvm::StringRef name, type, defaultValue;
  Use use;
  llvm::StringRef valueName, help;
};

/// A field for each row of Options.def.
class Settings {
public:
  using Text = std::string;
  using Texts = std::vector<std::string>;
  /// One string for each time that the option is given.
  struct Repeated {
    std::vector<std::string> items;
  };
  using Flag = bool;
  using Integer = int;
  using Unsigned = uint64_t;
  using Real = double;
  using Widths = std::vector<int>;
  using Model = PrecisionModel;

  /// Sets each field to its default.
  Settings();

  /// Parses `value` for the option with this name, whose use must be in `uses`.
  /// Setting a list of strings again appends to it.
  llvm::Error set(llvm::StringRef name, llvm::StringRef value, unsigned uses);
  bool isGiven(llvm::StringRef name) const { return given.contains(name); }

  PipelineOptions pipeline() const {
    return {cpu, seed, optimize, verifyEach, frozen, cache, device};
  }
  RoundingOptions rounding() const;
  /// The number of threads, if one was given.
  std::optional<int> threadCount() const {
    return isGiven("threads") ? std::optional(threads) : std::nullopt;
  }

#define RP_OPTION(field, name, Type, ...) Type field{};
#include "rp/Pipelines/Options.def"

private:
  llvm::StringSet<> given;
};

} // namespace rp

#endif // RP_PIPELINES_OPTIONS_H
