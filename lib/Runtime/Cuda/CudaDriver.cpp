// The part of CUDA's driver API that rp uses, found at run time.

#include "CudaDriver.h"

#include <dlfcn.h>

using namespace llvm;

namespace rp {
namespace {

CudaDriver loadedDriver;

Error startDriver() {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return createStringError(
        Twine(
            "the device 'cuda' needs NVIDIA's driver, which was not found: ") +
        dlerror());
#define RP_FIND(name, suffix, ...)                                             \
  loadedDriver.name =                                                          \
      reinterpret_cast<int (*)(__VA_ARGS__)>(dlsym(library, #name suffix));    \
  if (!loadedDriver.name)                                                      \
    return createStringError(                                                  \
        "NVIDIA's driver is too old: it lacks " #name suffix);
  RP_CUDA_FUNCTIONS(RP_FIND)
#undef RP_FIND
  return loadedDriver.check(loadedDriver.cuInit(0), "start");
}

} // namespace

Error CudaDriver::load() {
  static const std::string problem = toString(startDriver());
  return problem.empty() ? Error::success() : createStringError(problem);
}

const CudaDriver &CudaDriver::get() { return loadedDriver; }

Error CudaDriver::check(int result, const Twine &what) const {
  if (result == 0)
    return Error::success();
  const char *text = nullptr;
  cuGetErrorString(result, &text);
  return createStringError("the GPU failed to " + what + ": " +
                           (text ? text : "unknown") + " (CUDA error " +
                           Twine(result) + ")");
}

} // namespace rp
