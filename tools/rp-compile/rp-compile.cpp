// rp-compile: compiles a program to an object file and a C header.

#include "../common/Driver.h"

#include "rp/Arrays/Files.h"
#include "rp/Execution/AheadOfTime.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace rp;
namespace cl = llvm::cl;

namespace {

class Compiler : public Driver {
public:
  Compiler() : Driver(OptionInfo::Round) {
    castInputs.removeArgument();
    inputs.removeArgument();
  }

  LogicalResult run() {
    if (listsSites)
      return printSites();
    if (output.empty())
      return fail() << "no object file was given; name it with -o";
    SmallString<128> header(output);
    llvm::sys::path::replace_extension(header, "h");
    if (header == output)
      return fail() << "-o names the object file, so it cannot end in .h; the "
                       "header is written beside it";
    if (failed(checkWritable({output, std::string(header)})) ||
        failed(readProgram()))
      return failure();
    OwningOpRef<ModuleOp> module = importRounded();
    if (!module)
      return failure();
    FailureOr<CompiledObject> compiled =
        compileToObject(*module, settings.entry,
                        name.empty() ? llvm::sys::path::stem(output) : name,
                        settings.pipeline());
    return failure(
        failed(compiled) ||
        failed(report(writeFile(
            output, [&](raw_ostream &os) { os << compiled->object; }))) ||
        failed(report(writeFile(
            header, [&](raw_ostream &os) { os << compiled->header; }))));
  }

private:
  cl::opt<std::string> output{
      "o",
      cl::desc("The object file to write; the C header is written beside it"),
      cl::value_desc("file.o"), cl::cat(category)};
  cl::opt<std::string> name{
      "name",
      cl::desc("The C function's name; by default the object file's name "
               "without its extension"),
      cl::cat(category)};
};

} // namespace

extern "C" int rpCompileMain(int argc, char **argv) {
  Compiler compiler;
  return failed(compiler.parseCommandLine(
             argc, argv,
             "Compiles a program to an object file and a C header\n")) ||
         failed(compiler.run());
}
