// A chart of points and lines, as SVG.

#include "Chart.h"

#include "Page.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace rp {
namespace {

constexpr double left = 64, right = 510, top = 22, bottom = 200,
                 textHeight = 13;
constexpr StringLiteral good = "#2b6cb0", bad = "#d9622b";
/// The first color is for the reference.
constexpr StringLiteral lineColors[] = {"#1c2530", good,      bad,
                                        "#2f855a", "#805ad5", "#b7791f",
                                        "#d53f8c", "#319795"};

StringLiteral colorOf(ToleranceStatus status) {
  // In the order of `ToleranceStatus`.
  constexpr StringLiteral colors[] = {good, bad, "#805ad5"};
  return colors[static_cast<int>(status)];
}

/// Explains the colors of the verdicts that the chart has, and its intervals.
void printLegend(raw_ostream &os, const Chart &chart) {
  if (chart.judgedBy.empty() || chart.points.empty())
    return;
  os << "<p class=\"note legend\">Verdict on the " << escaped(chart.judgedBy)
     << ':';
  for (ToleranceStatus status :
       {ToleranceStatus::Within, ToleranceStatus::Inconclusive,
        ToleranceStatus::Beyond})
    if (std::ranges::count(chart.points, status, &Chart::Point::status) > 0)
      os << formatv(
          " <span style=\"color:{0}\">{1}&nbsp;{2}</span>", colorOf(status),
          status == ToleranceStatus::Inconclusive ? "&#9675;" : "&#9679;",
          nameOf(status));
  if (llvm::any_of(chart.points, [](const Chart::Point &point) {
        return point.interval.has_value();
      }))
    os << "<br>A vertical line is a 95% interval.";
  os << "</p>";
}

/// Maps values to coordinates between `from` and `to`.
class Axis {
public:
  Axis(std::vector<double> values, bool mayBeLogarithmic, bool hasErrors,
       double from, double to)
      : from(from), to(to) {
    constexpr double leastError = 1e-8, hugest = 1e300, margin = 0.06;
    llvm::erase_if(values, [](double x) { return !(std::abs(x) < hugest); });
    if (values.empty())
      values = {1};
    low = std::ranges::min(values), high = std::ranges::max(values);
    if (hasErrors)
      low = std::max(low, leastError), high = std::max(high, 10 * low);
    isLogarithmic = mayBeLogarithmic && low > 0 && high > 8 * low;
    if (isLogarithmic)
      low = std::log10(low), high = std::log10(high);
    double room =
        high > low ? margin * (high - low) : std::max(std::abs(low) / 8, 0.5);
    low -= room, high += room;
  }

  double placeOf(double value) const {
    if (!std::isfinite(value))
      return to;
    double scaled = isLogarithmic ? std::log10(std::max(value, 0.0)) : value;
    return std::lerp(from, to,
                     std::clamp((scaled - low) / (high - low), 0.0, 1.0));
  }

  /// Returns three to eight round values within the axis.
  std::vector<double> ticks(double leastStep = 0) const {
    constexpr int most = 7;
    double step = std::pow(10, std::floor(std::log10((high - low) / most)));
    for (double factor : {2.0, 2.5, 2.0})
      if ((high - low) / step > most)
        step *= factor;
    step = std::max(step, isLogarithmic ? 1 : leastStep);
    std::vector<double> found;
    for (int i = -1; i <= most; ++i) {
      double at = (std::ceil(low / step) + i) * step;
      for (double factor : {1, 2, 5})
        if (double tick = at + std::log10(factor);
            tick >= low && tick <= high &&
            (factor == 1 || (isLogarithmic && high - low < 3)))
          found.push_back(isLogarithmic ? std::pow(10, tick) : tick);
    }
    return found;
  }

private:
  double from, to, low, high;
  bool isLogarithmic;
};

/// Places each label at the nearest position that covers no other label or
/// point. A distant label gets a line to its point.
class Labels {
public:
  void avoid(double start, double end, double y) {
    taken.push_back({start, end, y});
  }

  void print(raw_ostream &os, double x, double y, StringRef text,
             StringRef color) {
    Box box = placeFor(x, y, letterWidth * static_cast<double>(text.size()));
    taken.push_back(box);
    if (std::abs(box.middle - y) >= textHeight)
      os << formatv("<path d=\"M{0:F0} {1:F0}L{2:F0} {3:F0}\" stroke={4} "
                    "stroke-opacity=.3 />",
                    x, y, std::clamp(x, box.start, box.end), box.middle, color);
    bool isBefore = box.start < x;
    os << formatv("<text x={0:F0} y={1:F0} text-anchor={2} "
                  "style=\"fill:{3}\">{4}</text>",
                  isBefore ? box.end : box.start, box.middle + 4,
                  isBefore ? "end" : "start", color, escaped(text));
  }

private:
  static constexpr double letterWidth = 6.6, gap = 7;
  struct Box {
    double start, end, middle;
  };

  bool isFree(const Box &box) const {
    return box.start >= left && box.end <= right && box.middle >= top - gap &&
           box.middle <= bottom && llvm::none_of(taken, [&](const Box &other) {
             return std::abs(other.middle - box.middle) < textHeight - 1 &&
                    box.start < other.end && other.start < box.end;
           });
  }

  Box placeFor(double x, double y, double width) const {
    for (int distance = 0; distance < bottom - top; distance += 2)
      for (double middle : {y - distance, y + distance})
        for (double start : {x + gap, x - gap - width})
          if (Box box{start, start + width, middle}; isFree(box))
            return box;
    return {x + gap, x + gap + width, y};
  }

  std::vector<Box> taken;
};

} // namespace

void Chart::addCurve(const std::string &name, ArrayRef<double> values) {
  constexpr size_t mostPoints = 400;
  if (stretch == 0)
    stretch = llvm::divideCeil(values.size(), mostPoints);
  Line &line = lines.emplace_back(Line{name, {}});
  for (size_t first = 0; first < values.size(); first += stretch) {
    ArrayRef<double> part = values.drop_front(first).take_front(stretch);
    line.points.push_back(
        {static_cast<double>(first),
         llvm::sum_of(part) / static_cast<double>(part.size())});
  }
}

void Chart::print(raw_ostream &os) const {
  std::vector<double> xs, ys;
  auto cover = [&](ArrayRef<Point> some) {
    for (const Point &point : some) {
      xs.push_back(point.x);
      ys.push_back(point.y);
    }
  };
  cover(points);
  for (const Line &line : lines)
    cover(line.points);
  bool hasNonFinite =
      !llvm::all_of(ys, [](double y) { return std::isfinite(y); });
  if (level)
    ys.push_back(level->first);
  for (const Point &point : points)
    if (point.interval)
      ys.insert(ys.end(), {point.interval->first, point.interval->second});
  Axis across(xs, false, false, left, right),
      up(ys, true, hasErrors, bottom, top);
  size_t named = llvm::count_if(
      lines, [](const Line &line) { return !line.name.empty(); });

  os << formatv("<div><h2>{0}</h2><svg viewBox=\"0 0 520 {1}\" role=img>",
                escaped(title), 240 + 16 * llvm::divideCeil(named, 2));
  auto rule = [&](double y, StringRef label, StringRef look) {
    os << formatv("<path d=\"M{0} {1:F1}H{2}\" {3} /><text x={4} y={5:F1} "
                  "text-anchor=end>{6}</text>",
                  left, y, right, look, left - 6, y + 4, label);
  };
  for (double tick : up.ticks())
    if (!hasNonFinite || up.placeOf(tick) > top + textHeight)
      rule(up.placeOf(tick), hasErrors ? cellText(tick) : numberText(tick),
           "stroke=#e4e8ed");
  if (hasNonFinite)
    rule(top, "not finite", "stroke=#e4e8ed");
  for (double tick : across.ticks(/*leastStep=*/1))
    os << formatv("<text x={0:F1} y={1} text-anchor=middle>{2}</text>",
                  across.placeOf(tick), bottom + 16, numberText(tick));
  os << formatv("<text x={0} y={1} text-anchor=middle>{2}</text>",
                (left + right) / 2, bottom + 32, escaped(xName));
  Labels labels;
  for (const Point &point : points)
    labels.avoid(across.placeOf(point.x) - 4, across.placeOf(point.x) + 4,
                 up.placeOf(point.y));
  if (level && std::isfinite(level->first)) {
    rule(up.placeOf(level->first), "",
         "stroke=#5b6673 stroke-dasharray=\"5 4\"");
    labels.print(os, left - 4, up.placeOf(level->first) - 9, level->second,
                 "#5b6673");
    labels.avoid(left, right, up.placeOf(level->first));
  }

  for (auto [number, line] : llvm::enumerate(lines)) {
    StringRef color =
        line.name.empty() ? good : lineColors[number % std::size(lineColors)];
    os << "<polyline fill=none stroke-opacity=.7 stroke-width=1.5 stroke="
       << color << " points=\"";
    for (const Point &point : line.points)
      os << formatv("{0:F1},{1:F1} ", across.placeOf(point.x),
                    up.placeOf(point.y));
    os << "\"/>";
    if (!line.name.empty())
      os << formatv("<text x={0} y={1} style=\"fill:{2}\">&#9644; {3}</text>",
                    left + (number % 2 ? 220 : 0), 250 + 16 * (number / 2),
                    color, escaped(line.name));
  }
  for (const Point &point : points) {
    double x = across.placeOf(point.x), y = up.placeOf(point.y);
    StringRef color = point.status             ? colorOf(*point.status)
                      : std::isfinite(point.y) ? good
                                               : bad;
    if (point.interval)
      os << formatv(
          "<path d=\"M{0:F1} {1:F1}V{2:F1}\" stroke={3} stroke-opacity=.5 />",
          x, up.placeOf(point.interval->first),
          up.placeOf(point.interval->second), color);
    // An inconclusive point is hollow, so that it differs in more than color.
    os << formatv(
        "<circle cx={0:F1} cy={1:F1} r=3 stroke={2} stroke-width=1.5 "
        "fill={3}><title>{4}: "
        "{5}</title></circle>",
        x, y, color,
        point.status == ToleranceStatus::Inconclusive ? "#fff" : color,
        escaped(point.name),
        std::isfinite(point.y) ? numberText(point.y) : errorText(point.y));
    if (point.isLabelled)
      labels.print(os, x, y, point.name, color);
  }
  os << "</svg>";
  printLegend(os, *this);
  os << "</div>\n";
}

} // namespace rp
