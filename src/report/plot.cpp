#include "report/plot.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace kw::report {
namespace {

constexpr double kWidth = 560;
constexpr double kHeight = 380;
constexpr double kLeft = 62;
constexpr double kRight = kWidth - 14;
constexpr double kTop = 14;
constexpr double kBottom = kHeight - 46;

class Axis {
 public:
  Axis(const std::vector<double>& values, double start, double end) : start_(start), end_(end) {
    const auto [least, most] = std::ranges::minmax(values);
    const double margin = std::max(0.08 * (std::log10(most) - std::log10(least)), 0.05);
    low_ = std::log10(least) - margin;
    high_ = std::log10(most) + margin;
  }

  [[nodiscard]] double least() const { return std::pow(10, low_); }
  [[nodiscard]] double most() const { return std::pow(10, high_); }
  [[nodiscard]] double at(double value) const {
    return start_ + (end_ - start_) * (std::log10(value) - low_) / (high_ - low_);
  }

  [[nodiscard]] std::vector<double> ticks() const {
    const double decades = high_ - low_;
    std::vector<double> steps = {1};
    if (decades < 3) steps = {1, 2, 5};
    if (decades < 1) steps = {1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 9};
    std::vector<double> all;
    for (auto power = static_cast<int>(std::floor(low_)); power <= high_; power += 1 + static_cast<int>(decades / 8)) {
      for (const double step : steps) {
        if (const double value = step * std::pow(10, power); value >= least() && value <= most()) all.push_back(value);
      }
    }
    return all;
  }

 private:
  double start_;
  double end_;
  double low_;
  double high_;
};

std::string line_for(const Limit& limit, const Axis& x, const Axis& y) {
  const double level = y.at(limit.ceiling);
  std::string points = fmt::format("{},{:.1f}", kLeft, level);
  if (limit.slope > 0) {
    const double start = std::max(x.least(), y.least() / limit.slope);
    points = fmt::format("{:.1f},{:.1f} {:.1f},{:.1f}", x.at(start), y.at(start * limit.slope),
                         x.at(limit.ceiling / limit.slope), level);
  }
  return fmt::format(
      R"(<polyline class="limit" points="{} {},{:.1f}"/><text x="{}" y="{:.1f}" text-anchor="end">{}</text>)", points,
      kRight, level, kRight - 4, level - 4, escaped(limit.label));
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char character : text) {
    const bool special = std::string_view("&<>\"'").find(character) != std::string_view::npos;
    safe += special ? fmt::format("&#{};", static_cast<int>(character)) : std::string(1, character);
  }
  return safe;
}

std::string Plot::svg() const {
  std::vector<Point> shown = points;
  std::erase_if(shown,
                [](const Point& of) { return !(of.x > 0 && of.y > 0 && std::isfinite(of.x) && std::isfinite(of.y)); });
  std::vector<double> xs;
  std::vector<double> ys;
  for (const Point& point : shown) {
    xs.push_back(point.x);
    ys.push_back(point.y);
  }
  for (const Limit& limit : limits) {
    ys.push_back(limit.ceiling);
    if (limit.slope > 0) xs.insert(xs.end(), {limit.ceiling / limit.slope, 3 * limit.ceiling / limit.slope});
  }
  const Axis x(xs.empty() ? std::vector{1.0} : xs, kLeft, kRight);
  const Axis y(ys.empty() ? std::vector{1.0} : ys, kBottom, kTop);

  std::string svg =
      fmt::format(R"(<svg viewBox="0 0 {} {}" role="img" aria-label="{}">)", kWidth, kHeight, escaped(title));
  for (const double tick : x.ticks()) {
    svg += fmt::format(
        R"(<path class="grid" d="M{0:.1f},{1}V{2}"/><text x="{0:.1f}" y="{3}" text-anchor="middle">{4:g}</text>)",
        x.at(tick), kTop, kBottom, kBottom + 16, tick);
  }
  for (const double tick : y.ticks()) {
    svg += fmt::format(
        R"(<path class="grid" d="M{1},{0:.1f}H{2}"/><text x="{3}" y="{0:.1f}" dy="4" text-anchor="end">{4:g}</text>)",
        y.at(tick), kLeft, kRight, kLeft - 6, tick);
  }
  svg += fmt::format(R"(<text x="{}" y="{}" text-anchor="middle">{}</text>)", (kLeft + kRight) / 2, kHeight - 8,
                     escaped(x_label));
  svg += fmt::format(R"svg(<text transform="translate(14,{}) rotate(-90)" text-anchor="middle">{}</text>)svg",
                     (kTop + kBottom) / 2, escaped(y_label));
  for (const Limit& limit : limits) svg += line_for(limit, x, y);
  for (const Point& point : shown) {
    svg += fmt::format(R"(<circle class="{}" cx="{:.1f}" cy="{:.1f}" r="4"><title>{}</title></circle>)"
                       "\n",
                       point.style, x.at(point.x), y.at(point.y), escaped(point.label));
  }
  return svg + "</svg>\n";
}

}  // namespace kw::report
