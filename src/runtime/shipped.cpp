#include "runtime/shipped.hpp"

#include "base/files.hpp"

namespace kw::runtime {
namespace {

constexpr std::initializer_list<const char*> kLines = {
#include "shipped_table.inc"
};

TableRow row_of(const char* line, size_t number) {
  return TableRow::from_json(JsonObject::parse(line), fmt::format("the shipped table's row {}", number));
}

Table read_rows() {
  Table table;
  table.shipped = true;
  for (const char* line : kLines) table.push_back(row_of(line, table.size() + 1));
  return table;
}

// Its tiles fill the waves of one number of compute units. For any other, the cost model knows better.
bool suits(const Target& target) {
  static const TableRow kFirst = row_of(*kLines.begin(), 1);
  return kFirst.target == target.name && kFirst.compute_units == target.compute_units;
}

}  // namespace

std::vector<std::shared_ptr<const Table>> tables_for(const Platform& platform, const std::optional<std::string>& list) {
  constexpr const char* kSwitch = "KERNWRIGHT_NO_SHIPPED_TABLE";
  std::vector<std::shared_ptr<const Table>> tables = load_tables(list);
  if (!parse_flag(kSwitch, environment(kSwitch).value_or("0")) && suits(platform.target)) {
    static const auto kTable = std::make_shared<const Table>(read_rows());
    tables.push_back(kTable);
  }
  return tables;
}

}  // namespace kw::runtime
