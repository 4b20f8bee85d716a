// Generates the tools' command-line flags from Options.def.

#ifndef RP_TOOLS_COMMON_FLAGS_H
#define RP_TOOLS_COMMON_FLAGS_H

#include "rp/Pipelines/Options.h"

#include "llvm/Support/CommandLine.h"

#include <deque>

namespace rp {

class Flags {
public:
  /// Adds a flag for each option of these uses.
  Flags(unsigned uses, llvm::cl::OptionCategory &category);

  /// Returns the flags' values. The command line must have been parsed.
  llvm::Expected<Settings> read() const;

private:
  unsigned uses;
  std::deque<std::string> helps;
  std::deque<llvm::cl::list<std::string>> flags;
};

} // namespace rp

#endif // RP_TOOLS_COMMON_FLAGS_H
