// Prints studies and explanations as text, JSON or HTML.

#ifndef RP_REPORTS_REPORTS_H
#define RP_REPORTS_REPORTS_H

#include "rp/Study/Explanation.h"
#include "rp/Study/StudyResults.h"

#include <chrono>

namespace rp {

/// The version of the JSON's layout. Changing it requires a migration.
constexpr int studyJsonVersion = 1;

/// What the reports say if `StudyResults::searchMissed`.
constexpr StringLiteral searchMissedText =
    "The search found no program that keeps the error within the tolerance.";

/// `title` names the program.
void printText(raw_ostream &os, const StudyResults &results, bool colors);
void printJson(raw_ostream &os, const StudyResults &results, StringRef title);
/// Prints a self-contained page without scripts.
void printHtml(raw_ostream &os, const StudyResults &results, StringRef title);

void printText(raw_ostream &os, const Explanation &explanation);
void printJson(raw_ostream &os, const Explanation &explanation,
               StringRef title);
void printHtml(raw_ostream &os, const Explanation &explanation,
               StringRef title);

/// Formats each call of `RunControl::onProgress` as a line, with the time left.
class ProgressBar {
public:
  std::string line(StringRef stage, int64_t done, int64_t total);

private:
  std::string lastStage;
  std::chrono::steady_clock::time_point start;
  int64_t doneAtStart = 0;
};

} // namespace rp

#endif // RP_REPORTS_REPORTS_H
