// The flags with which rp-sweep and rp-explain write their reports to files.

#ifndef RP_TOOLS_COMMON_REPORTFLAGS_H
#define RP_TOOLS_COMMON_REPORTFLAGS_H

#include "llvm/Support/CommandLine.h"

namespace rp {

struct ReportFlags {
  explicit ReportFlags(llvm::cl::OptionCategory &category)
      : json("json", llvm::cl::desc("Write the results as JSON"),
             llvm::cl::value_desc("file"), llvm::cl::cat(category)),
        html("html", llvm::cl::desc("Write the report as one HTML page"),
             llvm::cl::value_desc("file"), llvm::cl::cat(category)) {}

  /// Whether a report goes to standard output, in place of the text.
  bool usesStandardOutput() const { return json == "-" || html == "-"; }

  llvm::cl::opt<std::string> json, html;
};

} // namespace rp

#endif // RP_TOOLS_COMMON_REPORTFLAGS_H
