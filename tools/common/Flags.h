// The tools' flags for the rows of the table of options.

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

  /// What the command line says, once it has been parsed.
  llvm::Expected<Settings> read() const;

private:
  unsigned uses;
  std::deque<std::string> helps;
  std::deque<llvm::cl::list<std::string>> flags;
};

} // namespace rp

#endif // RP_TOOLS_COMMON_FLAGS_H
