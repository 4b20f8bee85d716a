// Building blocks for a self-contained HTML page without scripts.

#ifndef RP_LIB_REPORTS_PAGE_H
#define RP_LIB_REPORTS_PAGE_H

#include "Presentation.h"

namespace rp {

std::string escaped(StringRef text);
/// The text as the start of a title. A metric's abbreviation is in capitals.
std::string capitalized(std::string text);

/// Prints the page's head, title and summary. `note` is HTML, and the other
/// arguments are plain text.
void printOpening(raw_ostream &os, StringRef heading, StringRef title,
                  StringRef note, ArrayRef<std::string> sentences);

/// Prints the first `shown` rows. The other rows are collapsed, or left out if
/// `elsewhere` says where to find them. `picture` draws an extra column, from
/// each of `table.indices`.
void printTable(raw_ostream &os, const Table &table, size_t shown,
                function_ref<std::string(size_t)> picture = nullptr,
                StringRef elsewhere = "");

/// Prints the result of a layer search, as grids of blocks by kinds of layer.
void printChoices(raw_ostream &os, const StudyResults &results);

/// Returns a bar that fills this fraction of its cell.
std::string barOf(double share);

/// Draws histograms of magnitudes on one logarithmic axis.
class MagnitudeAxis {
public:
  void cover(const RangeProfile &range);
  /// Returns a small histogram over a band that shows the format's range. For a
  /// format with a scale, the band ends at the largest value.
  std::string histogram(const RangeProfile &range,
                        const std::optional<Format> &format) const;
  /// Prints a large histogram, with each format's range below it.
  void printWithFormats(raw_ostream &os, const RangeProfile &range,
                        ArrayRef<Format> formats) const;

private:
  /// Maps a power of two to a position from 0 to 1.
  double placeOf(double octave) const;
  std::string binsPath(const RangeProfile &range, double width,
                       double height) const;

  int least = -16, most = 17;
};

} // namespace rp

#endif // RP_LIB_REPORTS_PAGE_H
