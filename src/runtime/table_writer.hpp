// Changing a table on disk, so that it is whole at every moment and other writers lose nothing.
#pragma once

#include <set>

#include "runtime/table.hpp"

namespace kw::runtime {

class TableWriter {
 public:
  explicit TableWriter(std::string path) : path_(std::move(path)) {}

  /// Puts `rows` in place of the file's rows of the same slots, and keeps all the others. They are on the disk when it
  /// returns. A file that cannot be read as a table is left alone.
  void put(const Table& rows);

 private:
  std::string path_;
  std::string version_;  // Of the file, as this last left it. While it stays so, new slots are only appended.
  std::set<std::string> slots_;
};

struct Merged {
  Table rows;
  int outdone = 0;  // Results that lost to another for their slot.
};

/// One result for each slot: a complete one, then a measured one, then the lowest time. The rows and their order do
/// not depend on the order or the grouping of the tables.
Merged merge_tables(std::span<const std::shared_ptr<const Table>> tables);

std::string to_text(const Table& table);

/// An input error if `path`, which holds `table`, is a bundle: new rows would cost it its binaries.
void require_plain_table(const std::string& path, const Table& table);

}  // namespace kw::runtime
