// Generates the tools' command-line flags from Options.def.

#include "Flags.h"

namespace cl = llvm::cl;

namespace rp {

Flags::Flags(unsigned uses, cl::OptionCategory &category) : uses(uses) {
  for (const OptionInfo &row : OptionInfo::list(uses)) {
    // The LLVM library registers its own flags under some of these names.
    if (cl::Option *taken = cl::getRegisteredOptions().lookup(row.name))
      taken->removeArgument();
    std::string &help = helps.emplace_back(row.help);
    if (!row.defaultValue.empty())
      help += (" (default: " + row.defaultValue + ")").str();
    flags.emplace_back(row.name, cl::desc(help), cl::value_desc(row.valueName),
                       cl::cat(category),
                       row.type == "Flag" ? cl::ValueOptional
                                          : cl::ValueRequired);
  }
}

llvm::Expected<Settings> Flags::read() const {
  Settings settings;
  for (const cl::list<std::string> &flag : flags)
    for (const std::string &value : flag)
      if (llvm::Error error = settings.set(flag.ArgStr, value, uses))
        return error;
  return settings;
}

} // namespace rp
