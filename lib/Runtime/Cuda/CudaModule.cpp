// A program's kernels on a GPU, and the calls that launch them.

#include "rp/Runtime/Cuda/CudaModule.h"

#include "CudaDriver.h"
#include "llvm/Support/SaveAndRestore.h"

#include <bit>

using namespace llvm;

namespace rp {

static thread_local CudaModule *runningOnGpu = nullptr;

CudaModule::~CudaModule() {
  ScopedContext scope(device.context);
  if (code)
    CudaDriver::get().cuModuleUnload(code);
}

Error CudaModule::load(const std::string &ptx, ArrayRef<StringRef> names) {
  if (names.empty())
    return Error::success();
  const CudaDriver &cuda = CudaDriver::get();
  ScopedContext scope(device.context);
  std::array<char, 4096> log{};
  std::array options{CudaDriver::errorLog, CudaDriver::errorLogSize};
  std::array<void *, 2> values{log.data(),
                               std::bit_cast<void *>(log.size() - 1)};
  int result = cuda.cuModuleLoadDataEx(&code, ptx.c_str(), 2, options.data(),
                                       values.data());
  for (StringRef name : names)
    result = result ? result
                    : cuda.cuModuleGetFunction(&kernels.emplace_back(), code,
                                               name.str().c_str());
  return cuda.check(result,
                    "load its kernels" +
                        (log[0] ? " (" + std::string(log.data()) + ")" : ""));
}

Error CudaModule::run(void *onStream, function_ref<void()> program) {
  ScopedContext scope(device.context);
  SaveAndRestore running(runningOnGpu, this);
  stream = onStream;
  firstError.clear();
  program();
  const CudaDriver &cuda = CudaDriver::get();
  keepFirstError(
      cuda.check(cuda.cuStreamSynchronize(stream), "finish its work"));
  return firstError.empty() ? Error::success() : createStringError(firstError);
}

void CudaModule::keepFirstError(Error error) {
  std::string text = toString(std::move(error));
  if (firstError.empty())
    firstError = std::move(text);
}

void CudaModule::push(int64_t argument) {
  runningOnGpu->arguments.push_back(argument);
}

void CudaModule::launch(int64_t number, int64_t blocks, int64_t threads) {
  CudaModule &self = *runningOnGpu;
  const CudaDriver &cuda = CudaDriver::get();
  auto addresses = to_vector_of<void *>(make_pointer_range(self.arguments));
  if (self.firstError.empty() && self.watchdog.allowsTask())
    self.keepFirstError(cuda.check(
        cuda.cuLaunchKernel(self.kernels[number], blocks, 1, 1, threads, 1, 1,
                            0, self.stream, addresses.data(), nullptr),
        "launch a kernel"));
  self.arguments.clear();
}

void CudaModule::copy(char *to, const char *from, int64_t bytes,
                      int64_t isDownload) {
  CudaModule &self = *runningOnGpu;
  if (self.firstError.empty())
    self.keepFirstError(self.device.copy(to, from, bytes, self.stream));
  // After an error, downloads return zeros, so that the host's loops end and
  // its checks pass.
  if (!self.firstError.empty() && isDownload)
    std::fill_n(to, bytes, 0);
}

} // namespace rp
