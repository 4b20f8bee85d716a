// Building blocks for a self-contained HTML page without scripts.

#include "Page.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <cfloat>

using namespace mlir;
using llvm::formatv;

namespace rp {
namespace {

constexpr StringLiteral head = R"(<!DOCTYPE html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2530; background: #fff; max-width: 1120px; margin: 32px auto; padding: 0 24px }
h1 { font-size: 26px; margin: 0; overflow-wrap: anywhere }
h2 { font-size: 17px; margin: 32px 0 8px }
.note { color: #5b6673; font-size: 13px; margin: 4px 0 }
.verdict { background: #f2f6fa; border-left: 4px solid #2b6cb0; padding: 12px 18px; margin: 18px 0; overflow-wrap: anywhere }
.verdict p { margin: 2px 0 }
.verdict p:first-child { font-weight: 600; font-size: 17px }
/* A shadow marks each side that has more to scroll to. At either end, a white patch that scrolls with the table hides it. */
.wide { overflow-x: auto; background: linear-gradient(#fff, #fff) left / 24px 100% local no-repeat, linear-gradient(#fff, #fff) right / 24px 100% local no-repeat,
  linear-gradient(to right, #1c253066, #1c253000) left / 20px 100% no-repeat, linear-gradient(to left, #1c253066, #1c253000) right / 20px 100% no-repeat }
table { border-collapse: collapse; width: 100%; font-size: 13px; font-variant-numeric: tabular-nums }
th { color: #5b6673; font-weight: 600 }
th, td { text-align: left; padding: 4px 7px; border-bottom: 1px solid #e4e8ed; overflow-wrap: break-word }
.number { text-align: right }
td.number, td.interval span { white-space: nowrap }
td.interval { text-align: right }
.long { overflow-wrap: anywhere; min-width: 150px }
.grid th, .grid td { text-align: center; padding: 7px 2px; border: 1px solid #fff; font-size: 12px; white-space: nowrap }
.grid .best { outline: 2px solid #1c2530; outline-offset: -2px; font-weight: 700 }
.choices { width: auto; margin: 12px 0; font-size: 12px }
.choices caption { text-align: left; font-size: 14px; font-weight: 600; white-space: nowrap }
.choices th, .choices td { padding: 3px 6px; border: 2px solid #fff }
.choices th:not(.long), .choices td { white-space: nowrap }
.choices th { vertical-align: bottom }
.choices .module { text-align: center; border-bottom-color: #c3cad3 }
.choices b { font-weight: 600 }
.choices .track { width: 100%; height: 4px }
.choices .track i { height: 4px; background: #1c2530 }
.charts { display: flex; flex-wrap: wrap; gap: 0 32px }
.charts > div { flex: 1 1 420px; max-width: 640px }
.track { display: block; width: 110px; height: 6px }
.track i { display: block; height: 6px; min-width: 2px; background: #2b6cb0; border-radius: 3px }
svg { width: 100% }
svg text { font-size: 12px; fill: #5b6673 }
svg.small { display: block; width: 200px; height: 18px; flex: none }
rect { fill: #dbe8f5 }
.bins { fill: #2b6cb0 }
summary { cursor: pointer }
.texts { display: flex; flex-wrap: wrap; gap: 0 24px; font-size: 13px }
.texts > div { flex: 1 1 320px; min-width: 0; overflow-wrap: anywhere }
.texts p, .prompt { white-space: pre-wrap; overflow-wrap: anywhere; margin: 4px 0 12px }
.prompt { background: #f2f6fa; padding: 6px 12px; font-size: 13px }
mark { background: #fde8cd }
.tree { font-size: 13px; font-variant-numeric: tabular-nums; min-width: 760px }
.tree details > :not(summary) { margin-left: 16px }
.row { display: flex; align-items: center; gap: 12px; padding: 3px 0; border-bottom: 1px solid #e4e8ed }
.row b { flex: 1; font-weight: 400; overflow-wrap: anywhere }
.row small { color: #5b6673 }
.row span { flex: none; width: 68px; text-align: right }
.row .track, .row .place { flex: none; width: 110px }
.row .axis { width: 200px; text-align: left }
summary.row b { font-weight: 600 }
summary.row::before { content: "\25B8"; width: 4px }
details[open] > summary.row::before { content: "\25BE" }
</style>
)";

/// The base-2 logarithms of the smallest and the largest magnitude of a format.
std::pair<double, double> reachOf(const Format &format,
                                  const RangeProfile &range) {
  Format element = format.isBlock() ? format.element() : format;
  double low = std::log2(std::max(element.smallest(), DBL_TRUE_MIN)),
         high = std::log2(element.largest()),
         shift =
             format.isBlock() && range.largest > 0
                 ? std::log2(format.scale.amax.value_or(range.largest)) - high
                 : 0;
  return {low + shift, high + shift};
}

} // namespace

std::string capitalized(std::string text) {
  if (text == "kl" || text == "sqnr")
    return StringRef(text).upper();
  text.front() = llvm::toUpper(text.front());
  return text;
}

std::string escaped(StringRef text) {
  std::string html;
  llvm::raw_string_ostream os(html);
  llvm::printHTMLEscaped(text, os);
  return html;
}

void printOpening(raw_ostream &os, StringRef heading, StringRef title,
                  StringRef note, ArrayRef<std::string> sentences) {
  os << head
     << formatv("<title>{0}</title><h1>{1} {0}</h1><p class=note>{2}</p>\n"
                "<div class=verdict>",
                escaped(title), escaped(heading), note);
  for (const std::string &sentence : sentences)
    os << "<p>" << escaped(sentence) << "</p>";
  os << "</div>\n";
}

void printTable(raw_ostream &os, const Table &table, size_t shown,
                function_ref<std::string(size_t)> picture,
                StringRef elsewhere) {
  // A long name may be broken, so that the pictures stay in view.
  constexpr size_t longestWhole = 24;
  size_t count = table.rows.size();
  if (count == 0)
    return;
  auto printRow = [&](StringRef tag, ArrayRef<std::string> cells) {
    os << "\n<tr>";
    for (auto [column, cell] : llvm::enumerate(cells))
      // An interval takes two lines where the table would otherwise not fit.
      if (auto [low, high] = StringRef(cell).split(" to ");
          tag == "td" && column >= table.firstNumber && !high.empty())
        os << formatv("<td class=interval><span>{0} to</span> <span>{1}</span>",
                      escaped(low), escaped(high));
      else
        os << '<' << tag
           << (column >= table.firstNumber  ? " class=number>"
               : cell.size() > longestWhole ? " class=long>"
                                            : ">")
           << escaped(cell);
  };
  auto printRows = [&](size_t first, size_t end) {
    os << "<div class=wide><table>";
    printRow("th", table.header);
    if (picture)
      os << "<th>";
    for (size_t row = first; row < end; ++row) {
      printRow("td", table.rows[row]);
      if (picture)
        os << "<td>" << picture(table.indices[row]);
    }
    os << "</table></div>\n";
  };
  os << "<h2>" << escaped(table.title) << "</h2>";
  printRows(0, std::min(shown, count));
  if (count > shown && !elsewhere.empty()) {
    os << "<p class=note>And " << count - shown << " more, " << elsewhere
       << ".</p>\n";
  } else if (count > shown) {
    os << "<details><summary class=note>" << count - shown << " more</summary>";
    printRows(shown, count);
    os << "</details>\n";
  }
  if (!table.note.empty())
    os << "<p class=note>" << escaped(table.note) << "</p>\n";
}

std::string barOf(double share) {
  return formatv("<u class=track><i style=\"width:{0:F1}%\"></i></u>",
                 share < 1 ? 100 * share : 100);
}

void MagnitudeAxis::cover(const RangeProfile &range) {
  // A softmax gives arbitrarily small values, which would squeeze the rest of
  // the axis.
  constexpr int lowestShown = -48;
  if (range.octaves.empty())
    return;
  least = std::max(std::min(least, range.firstOctave), lowestShown);
  most = std::max(most, range.firstOctave +
                            static_cast<int>(range.octaves.size()) + 1);
}

double MagnitudeAxis::placeOf(double octave) const {
  return std::clamp((octave - least) / (most - least), 0.0, 1.0);
}

std::string MagnitudeAxis::binsPath(const RangeProfile &range, double width,
                                    double height) const {
  if (range.octaves.empty())
    return "";
  // Values below the axis are added to its first bin.
  int first = std::max(range.firstOctave, least);
  std::vector<double> bins;
  for (auto [i, count] : llvm::enumerate(range.octaves)) {
    size_t bin =
        std::max(range.firstOctave + static_cast<int>(i), least) - first;
    bins.resize(std::max(bins.size(), bin + 1));
    bins[bin] += static_cast<double>(count);
  }
  double tallest = std::ranges::max(bins);
  std::string path = formatv("<path class=bins d=\"M{0:F0} {1:F0}",
                             width * placeOf(first), height);
  // Every bin that is not empty stays visible, because a single value can
  // overflow.
  for (double count : bins)
    path += formatv("V{0:F0}H{1:F0}",
                    count > 0 ? (height - 2) * (1 - std::sqrt(count / tallest))
                              : height,
                    width * placeOf(++first));
  return path + formatv("V{0:F0}\"/>", height).str();
}

std::string
MagnitudeAxis::histogram(const RangeProfile &range,
                         const std::optional<Format> &format) const {
  constexpr double width = 200, height = 18;
  std::string band;
  if (format) {
    auto [low, high] = reachOf(*format, range);
    band = formatv("<rect x={0:F0} width={1:F0} height={2:F0} />",
                   width * placeOf(low), width * (placeOf(high) - placeOf(low)),
                   height);
  }
  return "<svg class=small>" + band + binsPath(range, width, height) + "</svg>";
}

void MagnitudeAxis::printWithFormats(raw_ostream &os, const RangeProfile &range,
                                     ArrayRef<Format> formats) const {
  constexpr double left = 230, width = 860, height = 90, rowHeight = 20;
  double y = height + 26;
  os << formatv("<svg viewBox=\"{0} 0 1120 {1}\" role=img>", -left,
                y + rowHeight * static_cast<double>(formats.size()))
     << binsPath(range, width, height);
  int step = std::max((most - least) / 40, 1) * 2;
  for (int decade = -308; decade <= 308; ++decade)
    if (double octave = decade * std::log2(10);
        decade % step == 0 && octave > least && octave < most)
      os << formatv("<text x={0:F0} y={1} text-anchor=middle>1e{2}</text>",
                    width * placeOf(octave), height + 16, decade);
  for (const Format &format : formats) {
    auto [low, high] = reachOf(format, range);
    os << formatv(
        "<rect x={0:F0} y={1} width={2:F0} height=14 /><text x=-8 y={3} "
        "text-anchor=end>{4}</text>",
        width * placeOf(low), y, width * (placeOf(high) - placeOf(low)), y + 11,
        escaped(format.str()));
    y += rowHeight;
  }
  os << "</svg>\n";
}

} // namespace rp
