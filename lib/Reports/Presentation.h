// What the terminal's report and the page show alike.

#ifndef RP_LIB_REPORTS_PRESENTATION_H
#define RP_LIB_REPORTS_PRESENTATION_H

#include "rp/Study/Study.h"

namespace rp {

/// A grid cell's few characters: `3e-4`, `0` or `inf`.
std::string cellText(double error);

struct Color {
  int red, green, blue;
};
/// Blues within the tolerance and oranges beyond it, deeper with the distance.
/// All are light enough for black text.
Color colorOf(double error, double tolerance);

struct Table {
  std::string title;
  std::vector<std::string> header;
  std::vector<std::vector<std::string>> rows;
  /// The columns before this one hold text, and the others numbers.
  size_t firstNumber;
  /// For a table of sites, the site of each row.
  std::vector<size_t> sites = {};
};

/// Each has no rows if the study has nothing for it.
Table namedFormatTable(const StudyResults &results);
Table sensitivityTable(const StudyResults &results);
/// The sites that lose most come first.
Table rangeTable(const StudyResults &results);
Table searchTable(const StudyResults &results);

/// The verdict, and what the search and an interruption add to it.
std::vector<std::string> summaryOf(const StudyResults &results);

} // namespace rp

#endif // RP_LIB_REPORTS_PRESENTATION_H
