// The part of CUDA's driver API that rp uses, found at run time.

#include "CudaDriver.h"

#include <dlfcn.h>

using namespace mlir;

namespace rp {
namespace {

CudaDriver loadedDriver;

llvm::Error startDriver() {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return llvm::createStringError(
        Twine(
            "the device 'cuda' needs NVIDIA's driver, which was not found: ") +
        dlerror());
#define RP_FIND(name, suffix, ...)                                             \
  loadedDriver.name =                                                          \
      reinterpret_cast<int (*)(__VA_ARGS__)>(dlsym(library, #name suffix));    \
  if (!loadedDriver.name)                                                      \
    return llvm::createStringError(                                            \
        "NVIDIA's driver is too old: it lacks " #name suffix);
  RP_CUDA_FUNCTIONS(RP_FIND)
#undef RP_FIND
  return loadedDriver.check(loadedDriver.cuInit(0), "start");
}

} // namespace

llvm::Error CudaDriver::load() {
  static const std::string problem = llvm::toString(startDriver());
  return problem.empty() ? llvm::Error::success()
                         : llvm::createStringError(problem);
}

const CudaDriver &CudaDriver::get() { return loadedDriver; }

llvm::Error CudaDriver::check(int result, const Twine &what) const {
  if (result == 0)
    return llvm::Error::success();
  const char *text = nullptr;
  cuGetErrorString(result, &text);
  return llvm::createStringError("the GPU failed to " + what + ": " +
                                 (text ? text : "unknown") + " (CUDA error " +
                                 Twine(result) + ")");
}

} // namespace rp
