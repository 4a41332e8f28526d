// Brings K or V into a ring by TMA, wherever its keys lie. A step's keys come in runs of 16, each of which is one box
// if it lies within a page. Otherwise it comes row by row.
//
// A hidden key's weight is 0, but 0 x NaN is NaN, and a cache may hold anything past a sequence's end. So values that
// no query sees are asked for at a row outside the tensor, where TMA gives zeros. Keys need no such care, since
// the mask replaces their scores, unless a soft cap sees them first.
#pragma once

#include "recipe/attention/ragged/row_tiles.hpp"
#include "recipe/attention/ragged/schedule.hpp"
#include "recipe/attention/visible_keys.hpp"
#include "tile/ring.hpp"

namespace kw::recipe {

class KeyLoader {
 public:
  /// Unless it is `exact`, a run may bring keys that no query sees.
  KeyLoader(ir::Builder& b, const AttentionTask& task, const HeadTensor& tensor, bool exact, const RowTiles& tiles,
            const tile::Ring& ring);

  /// For one lane.
  void prefetch_maps() const;

  /// For one warp: all the steps of the block's pieces.
  void run() const;

 private:
  struct Source {
    ir::Value sequence;
    ir::Value first_key;
    ir::Value head_kv;
    KeyRange wanted;
  };

  struct Place {
    ir::Value entry;  // A page or a sequence.
    ir::Value row;
  };

  [[nodiscard]] Source source_of(const Piece& piece) const;
  [[nodiscard]] Place place_of(const Source& source, ir::Value key, ir::Value wanted) const;
  [[nodiscard]] std::vector<Place> of_lanes(const Place& own, ir::Value first, int count) const;
  void load_step(const Source& source, ir::Value start, const tile::Ring::Cursor& cursor) const;

  /// A run, row by row: one that lies in several pages, and one that lies in one place but is not all wanted.
  void load_scattered(const Source& source, ir::Value start, ir::Value stage, ir::Value first_row) const;
  void load_part(const Source& source, ir::Value start, const Place& run, ir::Value stage, ir::Value first_row) const;

  void load_box(ir::Map map, const Source& source, const Place& place, ir::Value stage, ir::Value row) const;

  ir::Builder& b_;
  const AttentionTask& task_;
  bool exact_;
  const RowTiles& tiles_;
  const tile::Ring& ring_;
  int panel_columns_;
  ir::Map of_runs_;
  ir::Map of_rows_;
};

}  // namespace kw::recipe
