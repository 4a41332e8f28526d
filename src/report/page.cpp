#include "report/page.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "report/plot.hpp"
#include "target/target.hpp"

namespace kw::report {
namespace {

using runtime::TableRow;

constexpr std::string_view kHead = R"html(<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1"><title>Kernwright report</title><style>
:root { color-scheme: light dark; --ours: #1f6fc5; --behind: #d2600a; --rule: #8884; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1280px; margin: 2em auto; padding: 0 1em; }
h2 { font-size: 1.15em; margin: 1.6em 0 .4em; }
p { margin: .4em 0; overflow-wrap: anywhere; }
.plots { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(420px, 100%), 1fr)); gap: 0 2em; }
svg { width: 100%; font-size: 12px; fill: currentColor; }
.grid { stroke: var(--rule); } .limit { fill: none; stroke: currentColor; stroke-dasharray: 5 3; }
.run { fill: var(--ours); opacity: .75; } .behind { fill: var(--behind); } .estimated { fill: none; stroke: #888; }
.wide { overflow-x: auto; }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }
td, th { padding: .3em .6em; border-bottom: 1px solid var(--rule); text-align: left; vertical-align: top; }
td { white-space: nowrap; } td[data-value] { text-align: right; }
td.long { white-space: normal; min-width: 22em; overflow-wrap: anywhere; }
th button { all: unset; cursor: pointer; white-space: nowrap; } th button:focus-visible { outline: auto; }
[aria-sort=ascending] button::after { content: " \25b2"; } [aria-sort=descending] button::after { content: " \25bc"; }
</style></head><body><h1>Kernwright report</h1>
)html";

// Cells without a value go last in both directions.
constexpr std::string_view kTail = R"html(<script>
for (const head of document.querySelectorAll("th")) head.addEventListener("click", () => {
  const sign = head.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of head.parentNode.cells) other.removeAttribute("aria-sort");
  head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const body = head.closest("table").tBodies[0];
  const words = new Intl.Collator("en", {numeric: true});
  const rows = [...body.rows].sort((...pair) => {
    const [a, b] = pair.map(row => row.cells[head.cellIndex]);
    if (!("value" in a.dataset)) return sign * words.compare(a.textContent, b.textContent);
    if (!a.dataset.value || !b.dataset.value) return !a.dataset.value - !b.dataset.value;
    return sign * (a.dataset.value - b.dataset.value);
  });
  body.replaceChildren();
  for (const row of rows) body.append(row);
});
</script></body></html>
)html";

// By uniform routes. The others' weights are never read.
double share_of_experts_hit(const Problem& problem) {
  const auto share = [](int64_t rows, int64_t each, int64_t experts) {
    const double missed = std::max(0.0, 1 - static_cast<double>(each) / static_cast<double>(experts));
    return 1 - std::pow(missed, static_cast<double>(rows));
  };
  if (const MoeProblem* moe = problem.moe())
    return share(moe->tokens, moe->top_k, std::max(moe->experts, moe->global_experts));
  const GroupedProblem* grouped = problem.grouped();
  return grouped != nullptr ? share(grouped->gemm.m, 1, grouped->matrices()) : 1;
}

struct Result {
  explicit Result(const TableRow& best) : row(best), problem(best.json.string("problem")) {
    if (row.problem) {
      flops = row.problem->flops();
      const double of_batch = share_of_experts_hit(*row.problem);
      for (const auto& [name, matrix] : row.problem->stored_tensors())
        bytes += logical_bytes(matrix) * (matrix.batch > 1 ? of_batch : 1);
    }
    if (row.measured && row.json.find_number("peer_us") > 0 && row.us > 0) peer_us = row.json.number("peer_us");
  }

  static double logical_bytes(const Matrix& of) {
    return static_cast<double>(of.rows * of.columns) * static_cast<double>(of.batch_stride == 0 ? 1 : of.batch) *
           static_cast<double>(of.head_stride == 0 ? 1 : of.heads) * bytes_of(of.type);
  }

  [[nodiscard]] std::optional<double> speed_up() const {
    return peer_us ? std::optional(*peer_us / row.us) : std::nullopt;
  }
  [[nodiscard]] std::optional<double> tflops() const {
    return row.us > 0 && flops > 0 ? std::optional(flops / row.us / 1e6) : std::nullopt;
  }

  TableRow row;
  std::string problem;
  double flops = 0;
  double bytes = 0;
  std::optional<double> peer_us;
};

using Results = std::vector<Result>;

std::string text_cell(std::string_view text) {
  return fmt::format("<td{}>{}</td>", text.size() > 30 ? R"( class="long")" : "", escaped(text));
}

std::string number_cell(std::optional<double> value, fmt::format_string<double> form, double unit = 1) {
  if (!value || !std::isfinite(*value)) return R"(<td data-value="">&ndash;</td>)";
  return fmt::format(R"(<td data-value="{}">{}</td>)", *value, fmt::format(form, *value / unit));
}

std::string table(std::string_view id, std::initializer_list<std::string_view> columns, const std::string& rows) {
  std::string head;
  for (const std::string_view column : columns) head += fmt::format("<th><button>{}</button></th>", column);
  return fmt::format(R"(<div class="wide"><table id="{}"><thead><tr>{}</tr></thead><tbody>{}</tbody></table></div>)"
                     "\n",
                     id, head, rows);
}

std::string summary(const Results& results, std::span<const std::string> sources) {
  const auto measured = std::ranges::count_if(results, [](const Result& of) { return of.row.measured; });
  std::string text = fmt::format(
      "<p>From {}: {} results, of which {} were checked and timed on a card and {} are the cost model's "
      "estimates.</p>\n",
      escaped(join(sources, ", ")), results.size(), measured, std::ssize(results) - measured);
  std::map<std::pair<std::string, std::string>, std::vector<double>> races;
  for (const Result& result : results) {
    if (const auto ratio = result.speed_up())
      races[{result.row.device, result.row.json.find_string("peer").value_or("the vendor")}].push_back(*ratio);
  }
  for (const auto& [race, ratios] : races) {
    double logarithms = 0;
    for (const double ratio : ratios) logarithms += std::log(ratio);
    text += fmt::format(
        "<p>On {}, against {}: <b>{:.2f} times as fast</b> as a geometric mean, and ahead on {} of {}.</p>\n",
        escaped(race.first), escaped(race.second), std::exp(logarithms / static_cast<double>(ratios.size())),
        std::ranges::count_if(ratios, [](double ratio) { return ratio > 1; }), ratios.size());
  }
  return text;
}

std::string speed_ups(const Results& results) {
  Plot plot{"Speed-up against the vendor", "our time, µs", "the vendor's time / ours", {}, {{1, 0, "level"}}};
  for (const Result& result : results) {
    if (const auto ratio = result.speed_up())
      plot.points.push_back(
          {result.row.us, *ratio, *ratio < 1 ? "behind" : "run", fmt::format("{}: {:.2f}", result.problem, *ratio)});
  }
  return fmt::format(R"(<section id="speed-up"><h2>{}</h2>{}</section>)", plot.title,
                     plot.points.empty()
                         ? "<p>No result has been raced against the vendor's library.</p>"
                         : plot.svg() + "<p>Both ran in the same race. The vendor wins below the line.</p>");
}

std::string roofline(const Results& results) {
  Plot plot{"Roofline", "flops for each byte of the tensors", "TFLOP/s"};
  for (const Result& result : results) {
    const char* style = result.row.measured ? (result.speed_up().value_or(1) < 1 ? "behind" : "run") : "estimated";
    plot.points.push_back({result.flops / result.bytes, result.tflops().value_or(0), style, result.problem});
  }
  std::string note = "Hollow points are estimates.";
  if (std::ranges::any_of(results, [](const Result& of) { return of.row.target == "sm_90a"; })) {
    constexpr double kMemory = kPeakBytesPerMicrosecond / 1e6;
    plot.limits = {{kPeakFlopsPerMicrosecond / 1e6, kMemory, "16-bit"},
                   {2 * kPeakFlopsPerMicrosecond / 1e6, kMemory, "8-bit"}};
    note += " The roofs are from the data sheet of the H100 SXM, and hold for no other card.";
  }
  return fmt::format(R"(<section id="roofline"><h2>{}</h2>{}<p>{}</p></section>)", plot.title, plot.svg(), note);
}

std::string losses(Results results) {
  const bool raced = std::ranges::any_of(results, [](const Result& of) { return of.peer_us.has_value(); });
  std::erase_if(results, [](const Result& of) { return of.speed_up().value_or(1) >= 1; });
  std::ranges::stable_sort(results, {}, &Result::speed_up);
  std::string rows;
  for (const Result& of : results) {
    rows += "<tr>" + text_cell(of.problem) + text_cell(of.row.device) + number_cell(of.speed_up(), "{:.3f}") +
            number_cell(of.row.us, "{:.2f}") + number_cell(of.peer_us, "{:.2f}") +
            number_cell(of.row.json.find_number("noise"), "{:.1f}%", 0.01) + "</tr>\n";
  }
  const std::string title = "<h2>Where the vendor still wins</h2>";
  if (rows.empty())
    return title + (raced ? "<p>On no problem that was raced.</p>" : "<p>Unknown: nothing was raced.</p>");
  return title + table("losses", {"Problem", "Device", "Speed-up", "Our µs", "Vendor's µs", "Noise"}, rows);
}

std::string rejections(const Results& results) {
  std::map<std::string, double> counts;
  double failures = 0;
  for (const Result& result : results) {
    const JsonObject codes = result.row.json.find_object("rejections").value_or(JsonObject());
    for (const std::string& code : codes.keys()) counts[code] += codes.find_number(code).value_or(0);
    failures += result.row.json.find_number("failures").value_or(0);
  }
  std::string rows;
  for (const auto& [code, count] : counts) rows += "<tr>" + text_cell(code) + number_cell(count, "{:.0f}") + "</tr>\n";
  std::string text = "<h2>Rejections by reason</h2>" +
                     (rows.empty() ? "<p>The rows record none.</p>" : table("rejections", {"Reason", "Configs"}, rows));
  if (failures > 0) text += fmt::format("<p>Failures besides, which the tuner's log describes: {:.0f}.</p>", failures);
  return text;
}

std::string all_results(const Results& results) {
  std::string rows;
  for (const Result& of : results) {
    const JsonObject& json = of.row.json;
    rows += "<tr>" + text_cell(of.problem) + number_cell(json.find_number("count"), "{:.0f}") +
            text_cell(of.row.device == "none" ? of.row.target : of.row.device) +
            text_cell(of.row.measured ? "run" : "estimated") + number_cell(of.row.us, "{:.2f}") +
            number_cell(of.speed_up(), "{:.2f}") + number_cell(of.tflops(), "{:.1f}") +
            number_cell(json.find_number("error"), "{:.1e}") + number_cell(json.find_number("noise"), "{:.1f}%", 0.01) +
            number_cell(json.find_number("workspace_bytes"), "{:.0f} KiB", 1024) +
            text_cell(json.find_string("name").value_or("")) + "</tr>\n";
  }
  return "<h2>Results</h2><p>The best kernel for each problem. Click a heading to sort. The error is the norm of the "
         "difference "
         "from float64 over that of the result; the noise is the median deviation among rounds.</p>" +
         table("results",
               {"Problem", "Count", "Device", "Evidence", "µs", "Speed-up", "TFLOP/s", "Error", "Noise", "Workspace",
                "Kernel"},
               rows);
}

}  // namespace

std::string page(const runtime::Table& table, std::span<const std::string> sources) {
  Results results;
  for (const runtime::Result& rows : runtime::results_of(table)) results.emplace_back(*rows.front());
  return fmt::format(R"({}{}{}<div class="plots">{}{}</div>{}{}{}{})", kPageStart, kHead, summary(results, sources),
                     speed_ups(results), roofline(results), losses(results), rejections(results), all_results(results),
                     kTail);
}

}  // namespace kw::report
