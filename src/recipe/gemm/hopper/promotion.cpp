#include "recipe/gemm/hopper/promotion.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "recipe/gemm/hopper/warpgroup.hpp"
#include "tile/fragment.hpp"

namespace kw::recipe {

using ir::Registers;
using ir::Type;
using ir::Value;
using ir::Values;
using tile::ScaleTiles;

Type scale_type(const Arithmetic& arithmetic) {
  return arithmetic.scaling == BlockScaling::halves ? Type::i32 : Type::f32;
}

Value add_scaled(const Arithmetic& arithmetic, Value total, Value partial, Value one, Value other) {
  if (arithmetic.scaling == BlockScaling::floats) return multiply_add(partial, one * other, total);
  const auto product = [&](int shift) {
    return unpack(DataType::bf16, one >> shift) * unpack(DataType::bf16, other >> shift);
  };
  return multiply_add(partial * product(0), product(16), total);
}

StageScales::StageScales(ir::Builder& b, const GemmTask& task, int columns_read) : b_(b) {
  if (!task.scales) return;
  const Config& config = task.config;
  const int blocks = config.tile.k / task.arithmetic.period;
  a_.emplace(b, task.scales->a, ScaleTiles::Shape{config.tile.m, 1, blocks, config.stages});
  w_.emplace(b, task.scales->w,
             ScaleTiles::Shape{config.tile.n, task.column_granule(), blocks, config.stages, columns_read});
}

void StageScales::copy(const Work& work, const tile::Ring::Cursor& cursor) const {
  const ScaleTiles::Source of_a = a()->aim(work.matrix, work.row, work.first_step);
  const ScaleTiles::Source of_w = w()->aim(work.matrix, work.column, work.first_step);
  b_.loop(work.first_step, work.first_step + work.steps, 1, [&](Value step) {
    cursor.fill([&](Value stage) {
      a()->copy(stage, of_a, step);
      w()->copy(stage, of_w, step);
    });
    cursor.advance();
  });
}

Scratch::Scratch(const Arithmetic& arithmetic, int blocks, int columns, int depth, int spare_registers) {
  if (arithmetic.period == 0) return;
  constexpr int kWorkingRegisters = 24;
  constexpr int kMostForSeveral = 64;  // More in flight only serves to hide the latency of narrow ones.
  const int room = spare_registers - kWorkingRegisters - (arithmetic.scaling == BlockScaling::halves ? 16 : 0);
  periods = depth / arithmetic.period;
  for (int attempt = 2; attempt <= 4 && columns / pieces / 2 > room; ++attempt) {
    if (columns % (8 * attempt) == 0) pieces = attempt;
  }
  width = columns / pieces;
  count = std::clamp(std::min(room - kWorkingRegisters, kMostForSeveral) / (width / 2), 1, periods * blocks * pieces);
}

// The scales of one part, each read from the stage when it is first wanted.
class Promotion::Factors {
 public:
  Factors(const Promotion& owner, Value stage, const Part& part, Value lane_row)
      : owner_(owner),
        stage_(stage),
        lane_row_(lane_row),
        part_(part),
        type_(scale_type(owner.arithmetic_)),
        lane_(tile::lane_position(owner.b_, owner.instruction_.sum)) {
    const Value panel = owner.place_.first_panel;
    block_ = panel.exists() ? panel * (128 / owner.arithmetic_.period) + part.period : owner.b_.integer(part.period);
  }

  Value of_row(int down) {
    const ScaleTiles& scales = *owner_.rows_.scales;
    if (scales.granule() >= 16) down = 0;  // A warp's rows then share one.
    if (!rows_.contains(down)) {
      const Value row = lane_row_ + (part_.block * owner_.place_.row_step + down);
      rows_[down] = scales.read(stage_, block_, row / scales.granule(), 1, type_)[0];
    }
    return rows_[down];
  }

  Value of_column(int across) {
    const ScaleTiles& scales = *owner_.columns_.scales;
    const int entry = (part_.first_column + across) / scales.granule();
    if (!columns_.contains(entry) && scales.granule() == 1) {
      const Values pair = scales.read(stage_, block_, lane_.column + entry, 2, type_);
      columns_[entry] = pair[0];
      columns_[entry + 1] = pair[1];
    } else if (!columns_.contains(entry)) {
      columns_[entry] = scales.read(stage_, block_, entry, 1, type_)[0];
    }
    return columns_[entry];
  }

  void read_all() {
    for (int i = 0; i < owner_.scratch_.width / 2; ++i) {
      const auto [down, across] = tile::element_position(owner_.instruction_.sum, i);
      of_row(down);
      of_column(across);
    }
  }

  // Takes over what an earlier part has read that this one needs too.
  void inherit(const Factors& earlier) {
    if (earlier.part_.period != part_.period) return;
    if (earlier.part_.block == part_.block) rows_ = earlier.rows_;
    columns_ = earlier.columns_;
  }

  void for_each_read(const std::function<void(Value&)>& visit) {
    for (auto* scales : {&rows_, &columns_}) {
      for (auto& [index, scale] : *scales) visit(scale);
    }
  }

  [[nodiscard]] const Part& part() const { return part_; }

 private:
  const Promotion& owner_;
  Value stage_;
  Value lane_row_;
  Part part_;
  Type type_;
  tile::Position<Value> lane_;
  Value block_;
  std::map<int, Value> rows_;
  std::map<int, Value> columns_;
};

struct Promotion::Step {
  Value stage;
  Value row_start;
  Value column_start;
  std::vector<Factors> parts;

  // The scales that have been read, each once.
  Values scales() {
    Values all;
    for (Factors& part : parts) {
      part.for_each_read([&](Value scale) {
        if (std::ranges::find(all, scale.node(), &Value::node) == all.end()) all.push_back(scale);
      });
    }
    return all;
  }

  // Takes them from these registers instead.
  void take_scales(const Registers& held) {
    const Values all = scales();
    for (Factors& part : parts) {
      part.for_each_read([&](Value& scale) {
        scale = held.get(static_cast<int>(std::ranges::find(all, scale.node(), &Value::node) - all.begin()));
      });
    }
  }
};

Promotion::Promotion(ir::Builder& b, const GemmTask& task, const Scratch& scratch, Side rows, Side columns, Place place)
    : b_(b),
      arithmetic_(task.arithmetic),
      scratch_(scratch),
      instruction_(warpgroup_instruction(task, scratch.width)),
      rows_(rows),
      columns_(columns),
      place_(place) {}

// As early as there are registers for them to wait in.
Promotion::Reading Promotion::reading_for(size_t parts) const {
  if (columns_.scales == nullptr) return Reading::never;
  if (columns_.scales->granule() >= 32 && parts <= 2) return Reading::by_step;
  return columns_.scales->granule() > 1 || scratch_.width <= 64 ? Reading::by_part : Reading::as_needed;
}

Value Promotion::lane_row() const {
  return place_.first_row + b_.warp() % 4 * 16 + tile::lane_position(b_, instruction_.sum).row;
}

Promotion::Step Promotion::step_at(Value stage, size_t blocks, Value lane_row) const {
  Step step{stage, rows_.tiles.start(stage, place_.first_row, place_.first_panel),
            columns_.tiles.start(stage, b_.integer(0), place_.first_panel)};
  for (int period = 0; period < scratch_.periods; ++period) {
    for (int block = 0; std::cmp_less(block, blocks); ++block) {
      for (int piece = 0; piece < scratch_.pieces; ++piece)
        step.parts.emplace_back(*this, stage, Part{period, block, piece * scratch_.width}, lane_row);
    }
  }
  for (size_t i = 0; reading_for(step.parts.size()) == Reading::by_step && i < step.parts.size(); ++i) {
    if (i > 0) step.parts[i].inherit(step.parts[i - 1]);
    step.parts[i].read_all();
  }
  return step;
}

void Promotion::multiply(const tile::Ring::Cursor& cursor, Value steps, const Sums& sums,
                         const Release& release) const {
  b_.loop(steps, [&](Value /*step*/) {
    add_up(step_at(cursor.await(), sums.size(), lane_row()), sums, [] {}, release);
    cursor.advance();
  });
}

void Promotion::multiply_ahead(const tile::Ring::Cursor& cursor, Value steps, const Sums& sums, const Release& release,
                               const ir::Builder::Body& between) const {
  // The compiler would work all that is settled here out again at the top of every step.
  const Registers row = b_.registers("lane_row", Type::i32, 1);
  row.set(lane_row());
  b_.settle(row);
  const Value first_row = row.get();
  Step first = step_at(cursor.await(), sums.size(), first_row);
  const Registers row_start = b_.counter("row_start", first.row_start);
  const Registers column_start = b_.counter("column_start", first.column_start);
  const auto count = static_cast<int>(first.scales().size());
  const Registers held = count > 0 ? b_.registers("scales", scale_type(arithmetic_), count) : Registers();
  const auto keep = [&](const Values& scales) {
    b_.settle(row_start);
    b_.settle(column_start);
    for (int i = 0; i < count; ++i) held.set(i, scales[i]);
  };
  keep(first.scales());

  b_.loop(steps, [&](Value number) {
    const Value stage = cursor.stage();
    Step step = count > 0 ? first : step_at(stage, sums.size(), row.get());
    step.stage = stage;
    step.row_start = row_start.get();
    step.column_start = column_start.get();
    step.take_scales(held);
    const auto look_ahead = [&] {
      row_start.set(rows_.tiles.next_start(row_start.get(), stage));
      column_start.set(columns_.tiles.next_start(column_start.get(), stage));
      const Value next_row = row.get();
      keep(step_at(cursor.await_next(number + 1 < steps), sums.size(), next_row).scales());
    };
    add_up(std::move(step), sums, look_ahead, release);
    between();
  });
}

void Promotion::issue(const Step& step, const Part& part, const Registers& partial) const {
  const int row = part.block * place_.row_step;
  for (int within = 0; within < arithmetic_.period; within += instruction_.k) {
    const int depth = part.period * arithmetic_.period + within;
    b_.wgmma(instruction_, partial, rows_.tiles.descriptor_from(step.row_start, row, depth),
             columns_.tiles.descriptor_from(step.column_start, part.first_column, depth), b_.truth(within > 0), 0,
             place_.rows > 0 ? place_.rows - (place_.first_row + row) : Value());
  }
}

// `meanwhile` runs while the step's last wgmmas do.
void Promotion::add_up(Step step, const Sums& sums, const ir::Builder::Body& meanwhile, const Release& release) const {
  std::vector<Registers> partials(scratch_.count);
  for (Registers& partial : partials) partial = b_.registers("partial", Type::f32, scratch_.width / 2);
  const bool scaled = arithmetic_.scaling != BlockScaling::none;
  const auto count = static_cast<int>(step.parts.size());
  const Reading reading = reading_for(count);
  const bool read_early = reading != Reading::as_needed;
  const auto finish_reading = [&] {
    if (scaled) b_.sync_warp();  // One lane tells the producer, for all.
    release(step.stage);
  };
  for (int number = 0, issued = 0; number < count; ++number) {
    // A wgmma only issues as the one before it ends, so loads that came after these would be late.
    Factors& factors = step.parts[number];
    if (reading == Reading::by_part) factors.read_all();
    if (issued < count) b_.wgmma_fence();
    for (; issued < std::min(count, number + scratch_.count); ++issued) {
      issue(step, step.parts[issued].part(), partials[issued % scratch_.count]);
      b_.wgmma_commit();
    }

    if (number == count - 1) meanwhile();
    const Registers& partial = partials[number % scratch_.count];
    b_.wgmma_wait(issued - number - 1);
    b_.pin(partial);
    if (number == count - 1 && read_early) finish_reading();

    const Registers& total = sums[factors.part().block];
    for (int i = 0; i < partial.size(); ++i) {
      const int index = factors.part().first_column / 2 + i;
      const auto [down, across] = tile::element_position(instruction_.sum, i);
      const Value of_row = scaled ? factors.of_row(down) : Value();
      const Value of_column = scaled ? factors.of_column(across) : Value();
      total.set(index, scaled ? add_scaled(arithmetic_, total.get(index), partial.get(i), of_row, of_column)
                              : total.get(index) + partial.get(i));
    }
    if (number == count - 1 && !read_early) finish_reading();
    b_.settle(total);
  }
}

}  // namespace kw::recipe
