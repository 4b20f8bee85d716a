// Links generated code into this process.

#include "Linker.h"

#include "llvm/ExecutionEngine/Orc/AbsoluteSymbols.h"
#include "llvm/ExecutionEngine/Orc/ExecutionUtils.h"
#include "llvm/TargetParser/Host.h"

#include <dlfcn.h>
#include <link.h>

namespace rp {
namespace {

/// The program or shared library that holds rp, with the libraries that it was
/// linked with. The process's symbols would not do: they leave out a Python
/// module's libraries, and may include PyTorch's SLEEF, which is another
/// version. Nor would SLEEF's file name, which a wheel changes.
llvm::sys::DynamicLibrary ownLibrary() {
  Dl_info info;
  link_map *map = nullptr;
  dladdr1(reinterpret_cast<void *>(&ownLibrary), &info,
          reinterpret_cast<void **>(&map), RTLD_DL_LINKMAP);
  return llvm::sys::DynamicLibrary(
      dlopen(map->l_name, RTLD_LAZY | RTLD_NOLOAD));
}

} // namespace

llvm::Expected<std::unique_ptr<llvm::orc::LLJIT>>
linkIntoProcess(Objects objects, const Symbols &symbols) {
  using namespace llvm::orc;
  // The JIT only links, so it need not ask the CPU for its features.
  auto jit = LLJITBuilder()
                 .setJITTargetMachineBuilder(JITTargetMachineBuilder(
                     llvm::Triple(llvm::sys::getProcessTriple())))
                 .setPlatformSetUp(setUpInactivePlatform)
                 .setLinkProcessSymbolsByDefault(false)
                 .create();
  if (!jit)
    return jit;
  static const llvm::sys::DynamicLibrary library = ownLibrary();
  JITDylib &code = (*jit)->getMainJITDylib();
  code.addGenerator(std::make_unique<DynamicLibrarySearchGenerator>(
      library, /*GlobalPrefix=*/'\0'));
  SymbolMap addresses;
  for (const auto &[name, address] : symbols)
    addresses[(*jit)->mangleAndIntern(name)] = {ExecutorAddr::fromPtr(address),
                                                llvm::JITSymbolFlags::Exported};
  if (llvm::Error error = code.define(absoluteSymbols(std::move(addresses))))
    return error;
  for (std::unique_ptr<llvm::MemoryBuffer> &object : objects)
    if (llvm::Error error = (*jit)->addObjectFile(std::move(object)))
      return error;
  return jit;
}

} // namespace rp
