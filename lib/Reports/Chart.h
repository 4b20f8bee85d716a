// A chart of points and lines, as SVG.

#ifndef RP_LIB_REPORTS_CHART_H
#define RP_LIB_REPORTS_CHART_H

#include "rp/Study/Measurements.h"

namespace rp {

/// The axes are fitted to the data. All names are plain text, and are escaped.
struct Chart {
  struct Point {
    double x = 0, y = 0;
    /// The point's tooltip. With `isLabelled`, it is also written beside the
    /// point.
    std::string name = "";
    bool isLabelled = false;
    /// The verdict, which the point's color shows and a legend explains.
    std::optional<ToleranceStatus> status = std::nullopt;
    std::optional<std::pair<double, double>> interval = std::nullopt;
  };
  struct Line {
    std::string name;
    std::vector<Point> points;
  };

  /// Adds a line with these values at 0, 1 and so on. A long one is averaged
  /// over runs of values, which are as long as in the first line.
  void addCurve(const std::string &name, ArrayRef<double> values);
  void print(raw_ostream &os) const;

  std::string title, xName;
  /// A value that is not finite is drawn at the top.
  std::vector<Point> points = {};
  std::vector<Line> lines = {};
  /// The height and the label of a dashed horizontal line.
  std::optional<std::pair<double, std::string>> level = std::nullopt;
  /// Whether the values are errors, which span several decades and may be 0.
  bool hasErrors = false;
  /// The figure on which the points' verdicts were given.
  std::string judgedBy = "";
  /// How many values `addCurve` averages.
  size_t stretch = 0;
};

} // namespace rp

#endif // RP_LIB_REPORTS_CHART_H
