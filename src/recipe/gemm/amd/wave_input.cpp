#include "recipe/gemm/amd/wave_input.hpp"

#include <numeric>

#include "recipe/gemm/amd/wave_decoder.hpp"

namespace kw::recipe {
namespace {

using ir::Value;
using ir::Values;
using tile::CopyMethod;
using tile::PanelShape;

constexpr int kChunk = 16;
constexpr int kMostBytesOfASlice = 128;

int bytes_in(DataType type, int elements) { return elements * bytes_of(type) / elements_in_unit(type); }

PanelShape bare_shape(const GemmTask& task, int rows, int row_bytes, int vector) {
  const Config& config = task.config;
  return {.method = config.copy,
          .rows = rows,
          .row_bytes = row_bytes,
          .vector = config.copy == CopyMethod::direct ? std::min(vector, task.target.can.direct_bytes) : vector,
          .waves = config.copy == CopyMethod::tdm && config.tdm_share == 0 ? 1 : config.waves.count(),
          .lanes = task.target.warp_size,
          .whole_steps = task.whole_steps};
}

PanelShape shape_of_codes(const GemmTask& task, const InputLayout& codes, int extent) {
  const Config& config = task.config;
  if (codes.transposed) {  // One copy of the mover takes it all, since a piece wholly past K would not become zeros.
    PanelShape shape = bare_shape(task, config.tile.k, extent * codes.block_bytes, kChunk);
    shape.steps_down = true;
    return shape;
  }
  PanelShape shape =
      bare_shape(task, extent / codes.rows, bytes_in(codes.tensor.type, config.tile.k) * codes.rows, kChunk);
  shape.halves = 1 + config.tdm_split;
  shape.shared_out = config.tdm_share != 0;
  shape.in_two_parts = refills_by_halves(task.target, task.arithmetic, config, task.w.transposed);
  if (codes.rows > 1) return shape;
  if (config.copy == CopyMethod::tdm) {
    shape.pad = config.pad;
    shape.iterate = config.tdm_iterate != 0;
  } else {
    shape.line_bytes = 4 * task.target.banks;
  }
  return shape;
}

PanelShape shape_of_scales(const GemmTask& task, const InputLayout& scales, int extent) {
  const int columns = ceil_div(task.config.tile.k, scales.span) * scales.span_units;
  const int rows = ceil_div(extent - std::gcd(extent, scales.rows), scales.rows) + 1;
  const int size = bytes_of(scales.tensor.type);
  PanelShape shape =
      scales.transposed ? bare_shape(task, columns, rows * size, 4) : bare_shape(task, rows, columns * size, 4);
  shape.steps_down = scales.transposed;
  return shape;
}

}  // namespace

int slice_depth(const Target& target, const Arithmetic& arithmetic, const MatrixInstruction& instruction, int tile_k) {
  if (arithmetic.scaling == BlockScaling::floats) return arithmetic.period;
  const int wide = std::max(instruction.k, target.warp_size / instruction.m * kChunk / bytes_of(arithmetic.a));
  return tile_k % wide == 0 || arithmetic.decodes_w ? wide : instruction.k;
}

bool refills_by_halves(const Target& target, const Arithmetic& arithmetic, const Config& config, bool w_transposed) {
  if (config.copy != CopyMethod::direct || config.stages != 2 || config.local_prefetch == 0) return false;
  const MatrixInstruction* instruction = wave_instruction(target, arithmetic, config.mma);
  const int row_bytes = bytes_in(arithmetic.a, config.tile.k);
  if (instruction == nullptr || arithmetic.scaling != BlockScaling::none || arithmetic.decodes_w || w_transposed ||
      row_bytes > kMostBytesOfASlice)
    return false;
  if (row_bytes % (target.warp_size / instruction->m * kChunk) != 0) return false;  // A lane reads whole chunks.
  const int in_one_go = config.waves.count() * target.warp_size * target.can.direct_bytes;
  const auto parts = [&](int extent, int waves) {
    return extent % (2 * waves * instruction->m) == 0 && in_one_go > 0 && extent / 2 * row_bytes % in_one_go == 0;
  };
  return parts(config.tile.m, config.waves.m) && parts(config.tile.n, config.waves.n);
}

std::vector<PanelPlan> panels_of(const GemmTask& task, Side side) {
  const int extent = side == Side::a ? task.config.tile.m : task.config.tile.n;
  const InputLayout codes = layout_of_codes(task, side);
  std::vector<PanelPlan> plans = {{codes, shape_of_codes(task, codes, extent)}};
  plans[0].shape.ragged = side == Side::w && task.ragged_w;
  if (const auto scales = layout_of_scales(task, side))
    plans.push_back({*scales, shape_of_scales(task, *scales, extent)});
  return plans;
}

WaveInput::WaveInput(ir::Builder& b, const GemmTask& task, Side side, const MatrixInstruction& instruction)
    : b_(b),
      task_(task),
      side_(side),
      plans_(panels_of(task, side)),
      decoded_(side == Side::w && task.arithmetic.decodes_w),
      by_halves_(plans_[0].shape.in_two_parts),
      rows_(instruction.m),
      extent_(side == Side::a ? task.config.tile.m : task.config.tile.n),
      waves_(side == Side::a ? task.config.waves.m : task.config.waves.n),
      fragments_(ceil_div(extent_ / rows_, waves_)),
      groups_(task.target.warp_size / rows_),
      slice_depth_(by_halves_ ? task.config.tile.k
                              : slice_depth(task.target, task.arithmetic, instruction, task.config.tile.k)),
      slice_bytes_(bytes_in(plans_[0].layout.tensor.type, slice_depth_)) {
  if (plans_.size() == 1 && plans_[0].layout.transposed && rows_ == kFragmentRows)
    run_ = std::gcd(std::gcd(fragments_, extent_ / rows_), kChunk / plans_[0].layout.block_bytes);
  for (const auto& [layout, shape] : plans_)
    panels_.emplace_back(b, layout.tensor, shape, task.config.stages, layout.first_column ? "scales" : "tiles");
}

int WaveInput::scale_words() const {
  if (plans_.size() == 1) return 0;
  if (decoded_) return data_words();
  return task_.arithmetic.scaling == BlockScaling::codes ? 32 / task_.arithmetic.period : 1;
}

void WaveInput::begin(const Work& work) {
  wave_ = side_ == Side::a ? b_.warp() / task_.config.waves.n : b_.warp() % waves_;
  matrix_ = work.matrix;
  origin_ = side_ == Side::a ? work.row : work.column;
  for (size_t panel = 0; panel < panels_.size(); ++panel) panels_[panel].begin(corner(panel, b_.integer(0)));
  if (plans_[0].layout.transposed) return;
  const PanelShape& shape = plans_[0].shape;
  const int permuted_bytes = shape.line_bytes == 0 ? 1 : std::gcd(shape.row_bytes, shape.line_bytes);
  places_ = b_.registers("places", ir::Type::i32, ceil_div(permuted_bytes, bytes_of_a_round()));
  for (int i = 0; i < places_.size(); ++i) places_.set(i, place_of(i * bytes_of_a_round(), fragment_number(0)));
  b_.settle(places_);  // Or the compiler would put them together again from their terms, for every read.
  for (int i = 0; i < places_.size(); ++i) first_places_.push_back(places_.get(i));
}

void WaveInput::go_to(int stage) const {
  const int distance = stage * plans_[0].shape.stage_bytes();
  for (int i = 0; i < places_.size(); ++i) places_.set(i, first_places_[i] + distance);
}

void WaveInput::advance(Value wraps) const {
  const int bytes = plans_[0].shape.stage_bytes();
  const Value distance = select(wraps, b_.integer((1 - task_.config.stages) * bytes), bytes);
  for (int i = 0; i < places_.size(); ++i) places_.set(i, places_.get(i) + distance);
}

// A band's codes are not masked where they end. What follows them meets scales that are, and so counts as zeros.
tile::Panel::Corner WaveInput::corner(size_t panel, Value step) const {
  const auto& [layout, shape] = plans_[panel];
  const Value plane = layout.batched ? matrix_ : Value();
  const Value row = layout.rows == 1 ? origin_ : origin_ / layout.rows;
  if (layout.transposed) return {plane, step * shape.rows, row};
  const int steps_in_a_span = panel == 0 ? 1 : layout.span / task_.config.tile.k;
  const Value copy = steps_in_a_span > 1 ? step / steps_in_a_span : step;
  return {plane, row, layout.in_tensor(b_, copy * (shape.row_bytes / bytes_of(layout.tensor.type)))};
}

WaveSums::Start WaveInput::start_of_wave() const {
  const int half = fragments_ / 2 * rows_;
  if (by_halves_) return {.offset = wave_ * half, .gap = extent_ / 2 - half};
  return {.offset = wave_ * (fragments_ * rows_), .overhangs = fragments_ * waves_ * rows_ > extent_, .run = run_};
}

Value WaveInput::fragment_number(int fragment) const {
  if (const int half = fragments_ / 2; by_halves_) return (wave_ + fragment / half * waves_) * half + fragment % half;
  const Value number = wave_ * fragments_ + fragment;
  const int count = extent_ / rows_;
  return (waves_ - 1) * fragments_ + fragment < count ? number : number % count;
}

// The groups of lanes take turns at chunks. A word of codes is decoded to as much as a chunk of A.
int WaveInput::bytes_of_a_read() const { return std::min(decoded_ ? 4 : kChunk, slice_bytes_ / groups_); }

Value WaveInput::place_of(int first_byte, Value fragment) const {
  const Value row = b_.lane() % rows_;
  const Value byte = b_.lane() / rows_ * bytes_of_a_read() + first_byte;
  if (plans_[0].layout.rows == 1) return panels_[0].place_of(row, fragment * rows_, byte);
  const Value in_band = byte / kChunk * kChunk * Band::kRows + byte % kChunk;
  return panels_[0].place_of(row / Band::kRows, fragment * (rows_ / Band::kRows), in_band + row % Band::kRows * kChunk);
}

Values WaveInput::read_data(int slice, Value fragment) const {
  const InputLayout& layout = plans_[0].layout;
  const Value down = (fragment - fragment_number(0)) * (rows_ / layout.rows * plans_[0].shape.pitch());
  Values all;
  for (int first = slice * slice_bytes_; first < (slice + 1) * slice_bytes_; first += bytes_of_a_round()) {
    const int own = first / bytes_of_a_round() % places_.size();
    const int byte = first - own * bytes_of_a_round();
    const int along = byte / kChunk * kChunk * layout.rows + byte % kChunk;
    const Values words = panels_[0].read_at(places_.get(own) + down + along, bytes_of_a_read());
    all.insert(all.end(), words.begin(), words.end());
  }
  return all;
}

Value WaveInput::read_float(Value stage, int slice, Value fragment) const {
  const InputLayout& scales = plans_[1].layout;
  const Value top = fragment * rows_;
  const Value row = scales.rows == 1 ? top + b_.lane() % rows_ : (origin_ % scales.rows + top) / scales.rows;
  const Value zero = b_.integer(0);
  return scales.transposed ? panels_[1].read(stage, zero, b_.integer(slice), row * 4, 4, ir::Type::f32)[0]
                           : panels_[1].read(stage, row, zero, b_.integer(slice * 4), 4, ir::Type::f32)[0];
}

Values WaveInput::read_codes(Value stage, Value step, Value fragment, int first, Value own, int count) const {
  const InputLayout& scales = plans_[1].layout;
  const int depth = task_.config.tile.k;
  const Value row = b_.lane() % rows_;
  Value start = scales.of_depth(own);
  if (scales.span > depth) start = start + scales.of_depth(step % (scales.span / depth) * depth);
  const auto along = [&](int scale) { return start + scales.of_depth(b_.integer(first + scale * scales.block)); };
  if (scales.rows == 1) return panels_[1].read(stage, row, fragment * rows_, along(0), count);

  const int in_a_row = scales.rows / rows_;
  const Value number = extent_ % scales.rows == 0 ? fragment : fragment + origin_ / rows_ % in_a_row;
  const Value of_row = scales.of_row(row) + scales.of_row(number % in_a_row * rows_);
  const int together = std::min(count, scales.adjacent);
  const int bytes = together * scales.block_bytes;
  Values loads;
  for (int scale = 0; scale < count; scale += together) {
    loads.push_back(panels_[1].read(stage, b_.integer(0), number / in_a_row, of_row + along(scale), bytes)[0]);
    if (!scales.aiter_scales || task_.whole_steps) continue;
    // The shuffle's padding may hold the code of NaN.
    const Value left = b_.parameter("blocks", floor_divide(task_.depth, scales.block)) - step * (depth / scales.block);
    loads.back() = select((own + first) / scales.block + scale < left, loads.back(), 0);
  }
  return joined_into_words(loads, bytes);
}

Values WaveInput::read_scales(Value stage, Value step, int slice, Value fragment) const {
  const Value group = b_.lane() / rows_;
  const int first = slice * slice_depth_;
  if (task_.arithmetic.scaling == BlockScaling::floats) return {read_float(stage, slice, fragment)};
  if (task_.arithmetic.scaling == BlockScaling::codes) {
    // With four groups of lanes, each gives the scale of one block. With two, a lane gives all of its row's.
    const int block = task_.arithmetic.period;
    return groups_ == 2 ? read_codes(stage, step, fragment, first, b_.integer(0), slice_depth_ / block)
                        : read_codes(stage, step, fragment, first, group * block, 1);
  }
  Values all;
  for (int word = 0; decoded_ && word < data_words(); ++word)
    all.push_back(
        read_codes(stage, step, fragment, first + word * groups_ * kCodesInAWord, group * kCodesInAWord, 1)[0]);
  return all;
}

// Each load has one k of a run of rows, and gives an element to each of as many fragments.
std::vector<Values> WaveInput::read_transposed(Value stage, int slice, Value fragment) const {
  const int size = plans_[0].layout.block_bytes;
  const int chunk = std::min(kChunk, slice_bytes_ / groups_) / size;
  const Value byte = (fragment * rows_ + b_.lane() % rows_ * run_) * size;
  std::vector<Values> elements(run_);
  for (int i = 0; i < slice_depth_ / groups_; ++i) {
    const Value k = b_.integer(slice * slice_depth_ + i / chunk * groups_ * chunk + i % chunk);
    const Values words = panels_[0].read(stage, b_.lane() / rows_ * chunk, k, byte, run_ * size);
    for (int row = 0; row < run_; ++row)
      elements[row].push_back((words[row * size / 4] >> row * size % 4 * 8) & ((1 << 8 * size) - 1));
  }
  for (Values& of_a_fragment : elements) of_a_fragment = joined_into_words(of_a_fragment, size);
  return elements;
}

WaveFragments WaveInput::read(Value stage, Value step, int slice, int first, int end) const {
  WaveFragments all;
  for (int rank = first; rank < end; rank += run_) {
    const Value fragment = fragment_number(rank);
    const std::vector<Values> run = plans_[0].layout.transposed ? read_transposed(stage, slice, fragment)
                                                                : std::vector<Values>{read_data(slice, fragment)};
    for (const Values& data : run) all.push_back({data, read_scales(stage, step, slice, fragment)});
  }
  return all;
}

}  // namespace kw::recipe
