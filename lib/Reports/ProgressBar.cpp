// A study's progress, as a line of text.

#include "rp/Reports/Reports.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace rp {

std::string ProgressBar::line(StringRef stage, int64_t done, int64_t total) {
  constexpr int64_t width = 30;
  auto now = std::chrono::steady_clock::now();
  if (stage != lastStage) {
    lastStage = stage;
    start = now;
    doneAtStart = done;
  }
  auto clock = [](double seconds) {
    int64_t whole = std::llround(seconds);
    return formatv("{0}:{1:D2}:{2:D2}", whole / 3600, whole / 60 % 60,
                   whole % 60)
        .str();
  };
  double spent = std::chrono::duration<double>(now - start).count();
  if (total <= 0)
    return formatv("{0,-12}{1} runs in {2}", stage, done, clock(spent));
  total = std::max(total, done);
  std::string text =
      formatv("{0,-12}[{1,-30}] {2}/{3} runs", stage,
              std::string(width * done / total, '='), done, total);
  if (done > doneAtStart)
    text += ", " +
            clock(spent * static_cast<double>(total - done) /
                  static_cast<double>(done - doneAtStart)) +
            " left";
  return text;
}

} // namespace rp
