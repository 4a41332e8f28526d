#include "recipe/gemm/hopper/overflow_repair.hpp"

#include <map>

#include "recipe/gemm/decode/mxfp4.hpp"
#include "recipe/gemm/packed_headers.hpp"
#include "recipe/gemm/scale_products.hpp"
#include "tile/fragment.hpp"

namespace kw::recipe {
namespace {

using ir::Registers;
using ir::Type;
using ir::Value;
using ir::Values;

constexpr int kColumns = 8;  // Of a fragment, which has four sums in each lane.
constexpr int kDepth = 32;

Value is_spoilt(Value sum) { return not_equal(sum * 0.0F, 0.0F); }

class Repair {
 public:
  Repair(ir::Builder& b, const GemmTask& task, const Work& work, const WarpShare& share)
      : b_(b),
        task_(task),
        work_(work),
        share_(share),
        rows_{task.a, {}, work.row, task.config.tile.m, share.rows},
        columns_{task.w, {}, work.column, task.config.tile.n},
        instruction_(instruction_for(task, share.transposed)),
        lane_(tile::lane_position(b, instruction_.sum)) {
    if (task.scales) {
      rows_.scales = task.scales->a;
      columns_.scales = w_scales_ = task.scales->w;
    }
    if (task.mxfp8) {
      rows_.operand = task.mxfp8->a;
      rows_.codes = task.mxfp8->a_scales;
      columns_.codes = task.mxfp8->w_scales;
      for (const ir::Tensor& scales : task.mxfp8->scale_tensors) b.steering(scales);
    }
    if (share.transposed) std::swap(rows_, columns_);
  }

  void run(const std::vector<Registers>& sums) {
    // With no steps, nothing has waited for the kernel that wrote the scales.
    b_.when(any_spoilt(sums) & not_equal(work_.steps, 0), [&] {
      b_.when(task_.mxfp8 ? any_code_is_large() : w_scales_reach_one(), [&] {
        for (int block = 0; block < std::ssize(sums); ++block) redo(first_row(block), sums[block]);
      });
    });
  }

 private:
  struct Side {
    tile::MatrixOperand operand;
    tile::ScaleOperand scales;
    Value origin;
    int extent;         // Of the tile.
    Value gathered;     // The number of its rows, if they are.
    ScaleLoader codes;  // In place of `scales`.
  };

  static const MatrixInstruction& instruction_for(const GemmTask& task, bool transposed) {
    const DataType a = (task.mxfp8 ? task.mxfp8->a : task.a).tensor.type;
    const DataType w = is_4_bit(task.arithmetic.code) ? DataType::e4m3 : task.w.tensor.type;
    const auto* found = task.target.instruction(MatrixScope::warp, transposed ? w : a, transposed ? a : w, "m16n8k32");
    if (found == nullptr) internal_error("{} has wgmma for fp8, but no mma", task.target.name);
    return *found;
  }

  [[nodiscard]] bool has_mxfp4() const { return is_4_bit(task_.arithmetic.code); }  // As the rows.
  [[nodiscard]] bool has_tiles() const { return task_.arithmetic.decodes_tiles(); }

  // Of K, that one mma takes. It is half empty with blocks of 16.
  [[nodiscard]] int chunk_depth() const { return task_.mxfp8 ? task_.arithmetic.mx_block : kDepth; }

  [[nodiscard]] Value first_row(int block) const { return share_.first_row + block * share_.row_step; }

  [[nodiscard]] int count_of(const Registers& sums) const {
    return share_.window.count > 0 ? share_.window.count : sums.size();
  }

  // How many of the tile's rows or columns are defined.
  Value defined_of(const Side& side) { return share_.rows.exists() ? left_of(side) : outer_of(side); }

  Value outer_of(const Side& side) {
    if (side.gathered.exists()) return side.gathered;
    const tile::MatrixOperand& operand = side.operand;
    const bool in_rows = !operand.shuffled && !is_4_bit(operand.tensor.type);
    return b_.parameter(operand.tensor.name + "_outer", in_rows ? operand.outer() : ir::Expr::symbol("n"));
  }

  // How many of the tile's rows or columns are real.
  Value left_of(const Side& side) { return side.gathered.exists() ? side.gathered : outer_of(side) - side.origin; }

  // `row` counts from the start of the operand, or of the list of gathered rows.
  Value source_of(const Side& side, Value row) {
    return side.gathered.exists() ? share_.source_of(row, with_slack(row - side.origin < side.gathered,
                                                                     {.if_raised = "its sums are not stored"}))
                                  : row;
  }

  // An overflow spoils every sum that shares the two scales, even past an edge, so one of each kind tells. But an
  // operand that is smaller than the tile leaves the rest of it undefined.
  Value any_spoilt(const std::vector<Registers>& sums) {
    static constexpr const char* kOthers = "in a witness, other sums are spoilt too";
    const auto within = [](Value place, Value end) {
      return with_slack(place < end, {.if_raised = kOthers, .if_lowered = kOthers});
    };
    const auto tells = [&](int down, int across) {
      if (task_.mxfp8) return true;  // There a sum may overflow by itself.
      if (share_.transposed) return down == 0 || std::min(task_.column_granule(), share_.granule) < 16;
      return across % w_scales_.block_rows == 0 || across == columns_.extent - kColumns;
    };
    Value zero = b_.real(0);
    for (int block = 0; block < std::ssize(sums); ++block) {
      for (int index = 0; index < count_of(sums[block]); ++index) {
        const auto [down, across] = position_of(index);
        if (!tells(down, across)) continue;
        const Value row = first_row(block) + lane_.row + down;
        const Value real = within(row, defined_of(rows_)) & within(row, b_.integer(rows_.extent)) &
                           within(lane_.column + across, defined_of(columns_));
        zero = multiply_add(select(real, sums[block].get(share_.window.first + index), 0.0F), 0.0F, zero);
      }
    }
    return b_.any_lane(not_equal(zero, 0.0F));
  }

  [[nodiscard]] tile::Position<int> position_of(int index) const {
    const auto [down, across] = tile::element_position(instruction_.sum, index % 4);
    return {down, index / 4 * kColumns + across};
  }

  // With smaller ones, which are the usual kind, the NaN came from the inputs. That must not be slow.
  Value w_scales_reach_one() {
    b_.steering(w_scales_.tensor);
    const Value blocks = w_scales_.columns(b_);
    const Registers found = b_.registers("large", Type::i32, 1);
    found.set(0);
    const int lanes = task_.target.warp_size;
    b_.loop((blocks + (lanes - 1)) / lanes, [&](Value turn) {
      b_.note_loop_slack({.if_raised = "the lanes start again at the first block"});
      const int last = task_.config.tile.n - 1;
      for (int across = 0; across < last + w_scales_.block_rows; across += w_scales_.block_rows) {
        const Value row = (work_.column + std::min(across, last)) / w_scales_.block_rows % w_scales_.rows(b_);
        const Value bits = load_scale(w_scales_, row, (turn * lanes + b_.lane()) % blocks, Type::i32);
        found.set(found.get() | ((bits >> 23 & 0xff) + 1) >> 7);
      }
    });
    return b_.any_lane(not_equal(found.get(), 0));
  }

  // The same for MXFP8. With scales below 2^16, no sum of 2^29 products overflows. Packed weights have none
  // that large unless their header says so.
  Value any_code_is_large() {
    constexpr int kLeastLarge = 127 + 16;
    static constexpr const char* kOthers = "in a witness, other scales are large too";
    const Value blocks = b_.parameter("blocks", floor_divide(task_.depth, chunk_depth()));
    const Registers found = b_.registers("large", Type::i32, 1);
    found.set(0);
    const int lanes = task_.target.warp_size;
    const int most = std::max(has_tiles() ? 0 : rows_.extent, columns_.extent);
    b_.loop((blocks + (lanes - 1)) / lanes * most, [&](Value turn) {
      b_.note_loop_slack({.if_raised = "blocks past the last are masked", .if_lowered = kOthers});
      const Value row = turn % most;
      const Value block = turn / most * lanes + b_.lane();
      const auto code_of = [&](const Side& side) {
        return side.codes(b_, work_.matrix, side.origin + row % side.extent, block);
      };
      for (const Value code : has_tiles() ? Values{code_of(columns_)} : Values{code_of(rows_), code_of(columns_)})
        found.set(found.get() | (((code + 1) & 0xff) + (255 - kLeastLarge)) >> 8);
    });
    static_assert(mxfp4_tile::kMostNarrowCode < kLeastLarge);
    const Value any = b_.any_lane(not_equal(found.get(), 0));
    return task_.headers ? any | has_wide_scales(b_, *task_.headers, work_.matrix) : any;
  }

  Value load_scale(const tile::ScaleOperand& scales, Value row, Value block, Type type) {
    const Value offset =
        scales.start_of(b_, work_.matrix) + widen(row) * scales.row_step(b_) + widen(block) * scales.column_step(b_);
    return b_.load(b_.global(scales.tensor), offset, 4, type)[0];
  }

  // Of a byte. `row` is the one in memory.
  Value offset_of(const tile::MatrixOperand& operand, Value row, Value byte) {
    return operand.transposed ? operand.offset_of(b_, work_.matrix, byte, row)
                              : operand.offset_of(b_, work_.matrix, row, byte);
  }

  // A lane has the same rows of MXFP4 as in a fragment, but its K in two pairs 8 apart, and not in a run of 4.
  Values load_mxfp4_fragment(Value first, Value depth) {
    const Value row = rows_.origin + first;
    const ir::Global w = b_.global(rows_.operand.tensor);
    const Value wanted = with_slack(depth < b_.parameter("repair_depth", task_.depth), {.unit = kDepth});
    Values pairs;
    if (task_.mxfp8 && has_tiles()) {
      const Value tile = task_.mxfp8->w_tile(b_, work_.matrix, row, depth / kTileSide);
      const Value byte = (row % kTileSide * 2 + b_.lane()) * 16 + depth % kTileSide / 4;
      pairs = mxfp4::placed_pairs(b_.load(w, tile + widen(byte), 8, Type::i32, wanted));
    }
    for (int pair = 0; pairs.size() < 8; ++pair) {
      const Value own = row + b_.lane() / 4 + pair % 2 * 8;
      const Value offset = offset_of(rows_.operand, own, depth / 2 + b_.lane() % 4 + pair / 2 * 4);
      // In aiter's layout a fragment's rows are all there if its first is.
      const Value exists = rows_.operand.shuffled ? wanted : wanted & (own < outer_of(rows_));
      pairs.push_back(mxfp4::placed_pair(b_.load(w, offset, 1, Type::i32, exists)[0]));
    }
    Values words;
    for (const int pair : {0, 1, 4, 5}) words.push_back(mxfp4::as_e4m3(pairs[pair], pairs[pair + 2]));
    return words;
  }

  // A byte at a time, since K may end within a word. It is in the order of W's.
  Values load_fragment(const Side& side, const LaneMap& map, Value first, Value depth) {
    tile::Position<Value> lane = tile::lane_position(b_, map);
    if (has_mxfp4()) lane.column = lane.column / 2;
    const Value rows = left_of(side) - first - lane.row;
    const Value left = b_.parameter("repair_depth", task_.depth) - depth - lane.column;
    std::map<int, Value> sources;
    Values words;
    for (int index = 0; index < map.elements(); ++index) {
      auto [down, along] = tile::element_position(map, index);
      if (has_mxfp4() && along % 4 >= 2) along += 6;
      if (!sources.contains(down)) sources[down] = source_of(side, side.origin + first + lane.row + down);
      Value byte = b_.integer(0);
      if (along < chunk_depth()) {
        const Value offset = offset_of(side.operand, sources[down], depth + lane.column + along);
        byte = b_.load(b_.global(side.operand.tensor), offset, 1, Type::i32, (down < rows) & (along < left))[0];
      }
      if (index % 4 == 0) words.push_back(byte);
      if (index % 4 != 0) words.back() = words.back() | byte << 8 * (index % 4);
    }
    return words;
  }

  Value scale_at(const Side& side, Value outer, Value block) {
    if (side.codes) {  // The two ends are a subnormal and a NaN.
      const Value code = side.codes(b_, work_.matrix, side.origin + outer, block);
      return unpack(DataType::bf16, code << 7 | select(equal((code + 1) & 0xfe, 0), 0x40, 0));
    }
    const Value row = source_of(side, side.origin + outer) / side.scales.block_rows % side.scales.rows(b_);
    return load_scale(side.scales, row, block % side.scales.columns(b_), Type::f32);
  }

  void add_chunk(Value row, Value column, Value depth, const Registers& totals) {
    const Values of_rows =
        has_mxfp4() ? load_mxfp4_fragment(row, depth) : load_fragment(rows_, instruction_.a, row, depth);
    const Values of_columns = load_fragment(columns_, instruction_.b, column, depth);
    const Registers partial = b_.registers("partial", Type::f32, 4);
    partial.fill(0.0F);
    b_.mma(instruction_, partial, 0, of_rows, of_columns);
    const Value block = depth / (task_.mxfp8 ? chunk_depth() : task_.arithmetic.period);
    for (int index = 0; index < 4; ++index) {
      const auto [down, across] = position_of(index);
      const Value of_row = scale_at(rows_, row + lane_.row + down, block);
      const Value of_column = scale_at(columns_, column + lane_.column + across, block);
      // Extreme scales are applied one by one, so A's comes first in every family.
      const auto [first, second] = share_.transposed ? std::pair(of_column, of_row) : std::pair(of_row, of_column);
      const Value total = totals.get(index);
      const Value sum =
          has_mxfp4() ? partial.get(index) * (mxfp4::kE4m3Shortfall / mxfp4::kShortfall) : partial.get(index);
      totals.set(index, CarefulAdder().add(total, sum, first, second));
    }
  }

  // Sums that are not spoilt keep their bits, which must not depend on their neighbours.
  void redo(Value row, const Registers& sums) {
    const int chunks = share_.depth / chunk_depth();
    b_.loop(count_of(sums) / 4, [&](Value fragment) {
      b_.note_loop_slack({.if_raised = "no register takes a fragment past the last"});
      const Registers totals = b_.registers("redone", Type::f32, 4);
      totals.fill(0.0F);
      const auto begins = [&](Value first, const Side& side) {
        return with_slack(first < left_of(side), {.unit = kColumns, .if_raised = "nothing past an edge is stored"});
      };
      const Value real = begins(row, rows_) & begins(fragment * kColumns, columns_);
      b_.loop(select(real, work_.steps * chunks, 0), [&](Value chunk) {
        if (task_.config.split_k == 1) b_.note_loop_slack({.if_raised = "past the end of K come zeros"});
        const Value step = work_.first_step + chunk / chunks;
        add_chunk(row, fragment * kColumns,
                  step * task_.config.tile.k + share_.first_depth + chunk % chunks * chunk_depth(), totals);
      });
      for (int index = 0; index < count_of(sums); ++index) {
        const Value sum = sums.get(share_.window.first + index);
        sums.set(share_.window.first + index,
                 select(equal(fragment, index / 4) & is_spoilt(sum), totals.get(index % 4), sum));
      }
    });
  }

  ir::Builder& b_;
  const GemmTask& task_;
  const Work& work_;
  const WarpShare& share_;
  tile::ScaleOperand w_scales_;
  Side rows_;
  Side columns_;
  const MatrixInstruction& instruction_;
  tile::Position<Value> lane_;
};

}  // namespace

void repair_overflows(ir::Builder& b, const GemmTask& task, const Work& work, const WarpShare& share,
                      const std::vector<Registers>& sums) {
  if (task.mxfp8 || task.arithmetic.scaling == BlockScaling::floats) Repair(b, task, work, share).run(sums);
}

}  // namespace kw::recipe
