// A scatter plot on logarithmic axes, as SVG.
#pragma once

#include <string>
#include <vector>

namespace kw::report {

/// Safe between tags and in a quoted attribute.
std::string escaped(std::string_view text);

struct Point {
  double x;
  double y;
  std::string style;  // A class of the page's.
  std::string label;
};

/// The line y = min(`ceiling`, `slope` x), or a level one if the slope is 0.
struct Limit {
  double ceiling;
  double slope;
  std::string label;
};

struct Plot {
  std::string title;
  std::string x_label;
  std::string y_label;
  std::vector<Point> points;  // Those with a coordinate that is not positive and finite are left out.
  std::vector<Limit> limits;

  [[nodiscard]] std::string svg() const;
};

}  // namespace kw::report
