#include "report/page.hpp"

#include "base/files.hpp"
#include "cli/job.hpp"
#include "runtime/table_writer.hpp"

namespace kw::cli {

int write_report(const Options& options) {
  require_writable(options.output);
  std::vector<std::shared_ptr<const runtime::Table>> tables;
  tables.reserve(options.inputs.size());
  for (const std::string& path : options.inputs) tables.push_back(read_table(path));
  const std::string old = file_exists(options.output) ? read_file(options.output) : "";
  if (!old.empty() && !old.starts_with(report::kPageStart))
    bad_input("{} holds something other than a report, and would be overwritten. Name another file.", options.output);
  replace_file(options.output, report::page(runtime::merge_tables(tables).rows, options.inputs));
  fmt::print("{}\n",
             options.json ? JsonObject().set("file", options.output).text() : "The report is " + options.output + ".");
  return kDone;
}

}  // namespace kw::cli
