#include "recipe/gemm/hopper/cost.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "recipe/common/real.hpp"
#include "recipe/common/register_split.hpp"
#include "recipe/gemm/floor.hpp"
#include "recipe/gemm/hopper/loader_shares.hpp"
#include "recipe/gemm/hopper/promotion.hpp"
#include "recipe/gemm/lane_loads.hpp"

namespace kw::recipe {
namespace {

// For each sum: a pair takes an exponential and a reciprocal, and a compute unit does 16 of those in a clock.
constexpr double kGateTime = 1.0 / 16 / 1700;

// For each sum of a tile that stream-K hands on, with its fence and its flag.
constexpr double kRelayTime = 1.1e-4;

// From here up to twice as many, a problem comes to stay at the power limit.
constexpr double kNearlyLastingFlops = 25e9;

// Limits that are close slow each other down; when they are far apart only the largest counts.
double combined(std::initializer_list<double> limits) {
  double sum = 0;
  for (const double limit : limits) sum += limit * limit * limit * limit;
  return std::sqrt(std::sqrt(sum));
}

// A tile as wgmma sees it: blocks of 64 rows by so many columns.
struct WgmmaShape {
  int blocks;
  int columns;

  explicit WgmmaShape(const Config& config)
      : blocks(ceil_div(config.family == Family::skinny ? config.tile.n : config.tile.m, 64)),
        columns(config.family == Family::skinny ? config.tile.m : config.tile.n) {}
};

// The partial sums or tiles of a step, in all its warpgroups.
double parts_of(const Arithmetic& arithmetic, const Config& config) {
  if (arithmetic.period == 0 && !arithmetic.decodes_w) return 0;
  return real(WgmmaShape(config).blocks) * config.tile.k / (arithmetic.decodes_w ? 64 : arithmetic.period);
}

// The time that a scheduler spends on those.
double own_work(const Arithmetic& arithmetic, const Config& config, const Rates& rates) {
  if (arithmetic.decodes_w) return parts_of(arithmetic, config) * rates.decode_time * arithmetic.decoding_effort();
  double instructions = 1;  // For each element.
  if (arithmetic.scaling == BlockScaling::halves) instructions = 5;
  if (arithmetic.scaling == BlockScaling::floats) {
    instructions = rates.block_scale_instructions +
                   rates.run_instructions / (config.family == Family::skinny ? 8 : std::gcd(config.tile.n, 128));
  }
  return parts_of(arithmetic, config) * WgmmaShape(config).columns / 2 * instructions * rates.instruction_time;
}

}  // namespace

struct CostModel::Spread {
  double tile_rows;  // Of clusters.
  double blocks;     // Counting each tile of a persistent block as one.
  double resident;   // Blocks that work at once.
  double unpaired;   // Of which so many have a compute unit to themselves, if there are no more.
  double waves;
  double steps;  // In the longest part of K.
};

CostModel::CostModel(const GemmProblem& problem, const Target& target, const Rates& rates)
    : problem_(problem),
      rates_(rates),
      target_(target),
      piece_bytes_(loaded_piece_bytes(problem)),
      output_bytes_(output_bytes(problem)),
      floor_(floor_microseconds(problem)) {
  const std::map<std::string, Matrix> tensors = problem.tensors();
  for (const Family family : {Family::specialised, Family::skinny}) feeds_.push_back(feed_for({.family = family}));
  for (const Family family : {Family::staged, Family::skinny})
    feeds_.push_back(feed_for({.family = family, .copy = tile::CopyMethod::registers}));
  const Matrix& d = tensors.at("d");
  aligned_output_ = row_alignment(d) == kFullAlignment && d.columns % 8 == 0;
}

const CostModel::Feed& CostModel::feed(const Config& config) const {
  return has_loaders(config) ? feeds_.back() : feeds_[static_cast<size_t>(config.family)];
}

CostModel::Feed CostModel::feed_for(const Config& config) const {
  const Family family = config.family;
  Feed feed{{problem_, family}};
  feed.split_lines = splits_lines(problem_, family);
  const std::map<std::string, Matrix> tensors = problem_.tensors();
  for (const std::string name : {"a", "w"}) {
    const Matrix& input = tensors.at(name);
    const double elements = real(input.batch_stride == 0 ? 1 : input.batch) *
                            real(name == "a" ? problem_.m : problem_.n) * real(problem_.k * feed.arithmetic.stretch);
    const double bytes = elements * (name == "a" ? feed.arithmetic.a_bytes() : feed.arithmetic.w_bytes());
    feed.input_bytes += bytes;
    if (conversion_of(problem_, name, family) == Conversion::none || lanes_load_in_place(problem_, name, config)) {
      feed.alignment = std::min(feed.alignment, row_alignment(input));
    } else {
      feed.conversion_time +=
          rates_.helper_time + (stored_bytes(input) + bytes) *
                                   (input.type == DataType::mxfp4 ? rates_.decoded_byte_time : rates_.memory_byte_time);
    }
    if (feed.arithmetic.scaling == BlockScaling::halves)
      feed.conversion_time += rates_.helper_time + elements / 8 * rates_.memory_byte_time;
  }
  return feed;
}

bool CostModel::leaves_room(const Config& config) const {
  if (config.family != Family::skinny || has_loaders(config)) return false;  // Those take the registers.
  constexpr int kBarriersAndReserve = 3 << 10;
  const double sum_bytes = 4.0 * config.tile.m * round_up(config.tile.n, 16);
  const double patches = config.tile.m > 8 ? 2.0 * std::min(config.tile.m, 64) * round_up(config.tile.n, 16) : 0;
  const double bytes = config.stages * feed(config).arithmetic.stage_bytes(config.tile) + patches +
                       sum_bytes * (config.k_groups - 1.0 / config.cluster_parts());
  return 2 * (bytes + kBarriersAndReserve) <= real(target_.shared_bytes) + 1024;
}

double CostModel::launch_time(const Config& config, double blocks) const {
  const double room_of_next = target_.compute_units * (leaves_room(config) ? 2 : 1) / blocks - 1;
  const double common = rates_.warpgroup_time * config.waves.count() * config.k_groups / 4 +
                        rates_.cluster_block_time * config.cluster.count() * config.cluster_parts() +
                        (room_of_next < 1 ? rates_.uneven_start_time * std::max(room_of_next, 0.0) : 0);
  if (config.family != Family::skinny) return rates_.launch_time + common;
  return rates_.skinny_launch_time + common + rates_.narrow_tile_time * std::max(1 - config.tile.n / 64.0, 0.0);
}

CostModel::Spread CostModel::spread(const Config& config) const {
  const int cluster = config.cluster.count() * config.cluster_parts();
  const double tile_rows = real(ceil_div(problem_.m, int64_t{config.tile.m} * config.cluster.m));
  const double blocks = tile_rows * real(ceil_div(problem_.n, int64_t{config.tile.n} * config.cluster.n)) *
                        real(problem_.batch) * config.cluster.count() * config.parallel_parts();
  const bool paired = leaves_room(config) && config.waves.count() * config.k_groups <= 8 && config.tile.m <= 64;
  const auto [reached, of] = target_.cluster_share(cluster);
  const int unpaired = std::max(1, target_.compute_units * reached / of / cluster) * cluster;
  const int resident = unpaired * (paired ? 2 : 1);
  return {
      tile_rows,
      blocks,
      real(resident),
      real(unpaired),
      std::ceil(blocks / resident),
      real(ceil_div(ceil_div(problem_.k * feed(config).arithmetic.stretch, config.tile.k), config.parallel_parts()))};
}

// For one step. A matrix instruction is bound by the tensor cores, or by reading its operands from shared memory.
double CostModel::multiply_time(const Config& config) const {
  const auto [m, n, k] = config.tile;
  const Arithmetic& arithmetic = feed(config).arithmetic;
  if (config.family == Family::staged) {  // Counted in clocks; this family is the fallback, and was not fitted.
    // Transposed bytes are read from shared memory one by one, and two lanes' fall into each bank.
    const double w_reads = problem_.w.transposed && lanes_load_in_place(problem_, "w", config) ? 8 : 1;
    const double fragment_bytes = arithmetic.a_bytes() * k * (m * config.waves.n + n * config.waves.m * w_reads);
    const double copies = arithmetic.stage_bytes(config.tile) / feed(config).alignment / 32;
    const double products = real(m) * n * k / (arithmetic.scaling == BlockScaling::none ? 1200 : 300);
    return (std::max(products, fragment_bytes / 128) + copies * 4 + 240) / 1600;
  }
  const auto [blocks, columns] = WgmmaShape(config);
  const double rows_read = arithmetic.decodes_w ? 0 : 64;
  const double each =
      std::max(real(columns), (columns + rows_read) * rates_.shared_read_factor / 2) * rates_.column_time;
  const double loaded_bytes = has_loaders(config) ? arithmetic.w_bytes() * n * k : 0;
  const double tensor = blocks * each * k * arithmetic.a_bytes() / 32 + loaded_bytes * rates_.loader_byte_time;
  const bool lone = config.waves.count() == 4 || config.schedule == Schedule::pingpong;
  const double gaps =
      config.family == Family::skinny ? rates_.skinny_step_time : (lone ? rates_.lone_step_time : rates_.step_time);
  if (arithmetic.period == 0 && !arithmetic.decodes_w) return tensor + gaps;

  // The warpgroups share the tensor cores and the schedulers, and each does its own share in turn.
  const double work = own_work(arithmetic, config, rates_);
  const double waits =
      parts_of(arithmetic, config) * (arithmetic.decodes_w ? rates_.decode_wait_time : rates_.promotion_wait_time);
  const double warpgroups = config.waves.count() * config.k_groups / 4.0;
  if (!arithmetic.decodes_w) {
    const double alone = (tensor + work + waits) / warpgroups + rates_.promoted_step_time;
    return combined({tensor + rates_.crowding_share * work, work, alone});
  }
  // With several tiles in its step, a warpgroup decodes one while it multiplies another.
  const double tiles = parts_of(arithmetic, config) / warpgroups;
  const double exposed = config.schedule == Schedule::plain ? 0 : 1 / tiles;
  const double own = std::lerp(combined({tensor, work * rates_.lone_decode_factor}),
                               tensor + work * rates_.lone_decode_factor, exposed);
  const double alone = (own + waits) / warpgroups +
                       (config.schedule == Schedule::plain ? rates_.undrained_step_time : rates_.decoded_step_time);
  return combined({tensor + rates_.decode_crowding_share * work, work, alone});
}

// For one step. Each warp waits for its batches in turn.
double CostModel::loader_time(const Config& config) const {
  if (!has_loaders(config)) return 0;
  const LoaderShares shares(feed(config).arithmetic, config, target_, problem_.w.transposed, piece_bytes_);
  const double loads = shares.passes_of_a_batch * shares.loads_of_a_pass;
  const double transposing = shares.by_cells ? shares.passes_of_a_batch * rates_.loader_cell_time : 0;
  return shares.rounds() * (rates_.loader_latency + loads * rates_.loader_issue_time + transposing);
}

double CostModel::step_time(const Config& config, const Spread& spread, double active) const {
  const auto [m, n, k] = config.tile;
  const double a_rows = real(std::min<int64_t>(m, problem_.m));
  const double w_rows = real(std::min<int64_t>(n, problem_.n));
  const double filled_rows = (config.cluster.n > 1 ? m - a_rows : 0) + (config.cluster.m > 1 ? n - w_rows : 0);
  const Arithmetic& arithmetic = feed(config).arithmetic;
  const double a_bytes = a_rows * arithmetic.a_bytes() * k;
  const double w_bytes = w_rows * arithmetic.w_bytes() * k;
  const double a_from_l2 = a_bytes / config.cluster.n;
  const double w_from_l2 = w_bytes / config.cluster.m;
  const double load = std::max(
      (a_bytes + w_bytes + rates_.filled_row_factor * filled_rows * arithmetic.a_bytes() * k) * rates_.unit_byte_time,
      feed(config).split_lines ? (a_from_l2 + w_from_l2) * rates_.split_line_byte_time : 0);
  // Neighbours that read one tile at once seem to share the read. Tiles are dealt out down a column, so that is W's,
  // unless a cluster puts other blocks side by side.
  const double merged = config.cluster.count() * config.parallel_parts() == 1 ? rates_.merged_share : 1;
  const double lone_rows = std::fmod(spread.tile_rows, 2) / spread.tile_rows;  // Whose neighbour is in another column.
  const double share_of_a = real(problem_.m) / (real(problem_.m) + real(problem_.n));
  const double l2_bytes =
      a_from_l2 * (spread.tile_rows > 1 ? 1 : merged) * std::lerp(rates_.small_input_factor, 1.0, share_of_a) +
      w_from_l2 * std::lerp(merged, 1.0, lone_rows) * std::lerp(1.0, rates_.small_input_factor, share_of_a);
  const double memory_bytes = (feed(config).input_bytes + rates_.exposed_output_share * output_bytes_) *
                              (1 + rates_.reread_share * (1 - 1 / spread.tile_rows)) *
                              (1 + rates_.short_run_bytes / (k * arithmetic.a_bytes())) / spread.blocks / spread.steps;
  const double multiply = multiply_time(config);
  const auto [blocks, columns] = WgmmaShape(config);
  const double energy = arithmetic.a_bytes() * k *
                            (real(m) * n * rates_.flop_energy + blocks * (columns + 64) * rates_.shared_byte_energy) +
                        (a_from_l2 + w_from_l2) * rates_.l2_byte_energy +
                        own_work(arithmetic, config, rates_) * rates_.own_work_energy;
  const double round_trip =
      rates_.loads_in_a_round_trip * load + rates_.multiplies_in_a_round_trip * multiply + rates_.latency;
  const double loading = std::max(0.5, config.stages - (config.schedule == Schedule::drain ? 0 : rates_.held_stages));
  const double on_a_unit = active > spread.unpaired ? rates_.paired_factor : 1;
  return combined({multiply * on_a_unit, load * on_a_unit, loader_time(config), round_trip / loading,
                   active * l2_bytes * rates_.l2_byte_time, active * memory_bytes * rates_.memory_byte_time,
                   active * energy});
}

double CostModel::epilogue_time(const Config& config, const Spread& spread) const {
  const double elements = real(config.tile.m) * config.tile.n;
  const bool slow = !config.uses_partials() && (!is_16_bit(problem_.d.type) || !aligned_output_);
  const bool gated = is_gated(problem_.activation);
  const double each =
      rates_.epilogue_time + elements / (gated ? 2 : 1) *
                                 (config.family == Family::skinny ? rates_.skinny_output_time : rates_.output_time) *
                                 (slow ? 2 : 1);
  double exposed = 1;  // Of every tile's but the last.
  if (config.schedule == Schedule::defer) exposed = rates_.deferred_share;
  if (config.schedule == Schedule::pingpong) exposed = rates_.pingpong_share;
  if (config.persistent != 0 && !slow && !config.uses_partials()) exposed = rates_.sent_share;
  const bool persistent =
      (config.family == Family::specialised && config.cluster_parts() == 1) || config.persistent != 0;
  const double summing = elements * ((config.cluster_parts() > 1 ? rates_.cluster_sum_time : 0) +
                                     (config.k_groups - 1) * rates_.team_sum_time) +
                         (config.serial_parts() - 1) * (rates_.serial_part_time + elements * rates_.serial_sum_time);
  // Sums are gated before they are deferred, so only the other warpgroup's turn hides that.
  const double gating = gated ? elements * kGateTime * (config.schedule == Schedule::pingpong ? 0.5 : spread.waves) : 0;
  return each + (spread.waves - 1) * (each * exposed + (persistent ? 0 : rates_.restart_time)) +
         spread.waves * summing + gating;
}

double CostModel::helper_time(const Config& config) const {
  double time = feed(config).conversion_time;
  if (config.stream_k != 0) time += rates_.helper_time;
  if (config.uses_partials()) {
    time += rates_.helper_time +
            4 * real(problem_.batch) * real(problem_.m) * real(problem_.n) * config.split_k * rates_.memory_byte_time;
  }
  return time;
}

double CostModel::lasting_energy(const Config& config, const Spread& spread) const {
  const auto [m, n, k] = config.tile;
  const auto [blocks, columns] = WgmmaShape(config);
  const Arithmetic& arithmetic = feed(config).arithmetic;
  const int warpgroups = std::max(config.waves.count() / 4, 1);
  const int own_blocks = ceil_div(blocks, warpgroups);
  const Scratch scratch(arithmetic, own_blocks, columns, k,
                        RegisterSplit::most(target_, warpgroups) - own_blocks * columns / 2);
  const double rows_read = arithmetic.decodes_w ? 0 : 64 * scratch.pieces;
  const double of_a_step =
      arithmetic.a_bytes() * k *
          (real(m) * n * rates_.lasting_flop_energy +
           blocks * (columns * rates_.lasting_shared_byte_energy + rows_read * rates_.lasting_row_byte_energy)) +
      k * (m * arithmetic.a_bytes() / config.cluster.n + n * arithmetic.w_bytes() / config.cluster.m) *
          rates_.lasting_l2_byte_energy +
      own_work(arithmetic, config, rates_) * rates_.lasting_own_work_energy +
      warpgroups * rates_.lasting_warpgroup_energy;
  return spread.blocks * spread.steps * of_a_step +
         (feed(config).input_bytes + output_bytes_) * rates_.lasting_memory_byte_energy;
}

double CostModel::microseconds(const Config& config) const {
  if (problem_.empty()) return 0;
  const Spread work = spread(config);
  const double in_last_wave = work.blocks - (work.waves - 1) * work.resident;
  double beside = launch_time(config, work.blocks);
  double share = 1;  // Of a tile's time, that the last wave takes.
  if (config.stream_k != 0 && work.waves > 1 && in_last_wave < work.resident) {
    const double handed_on = std::ceil(in_last_wave / (work.resident - in_last_wave));  // By each helper.
    share -= 1 / (handed_on + 1);
    beside += handed_on * config.tile.m * config.tile.n * kRelayTime;
  }
  double time = beside + epilogue_time(config, work);
  if (work.steps > 0) {
    time += work.steps * ((work.waves - 1) * step_time(config, work, work.resident) +
                          share * step_time(config, work, in_last_wave / share));
    time += multiply_time(config);  // The last step's cannot overlap any load.
  }
  const double lasting = std::clamp(problem_.flops() / kNearlyLastingFlops - 1, 0.0, 1.0);
  if (lasting > 0 && config.family != Family::staged) {
    const double busy = beside + rates_.lasting_epilogue_factor * epilogue_time(config, work) +
                        (work.waves - 1 + share) * work.steps * multiply_time(config) *
                            (1 + rates_.lasting_stall_share * std::max(4 - config.stages, 0));
    const double limited = busy * std::pow(lasting_energy(config, work) / busy, rates_.lasting_energy_weight);
    time = std::lerp(time, std::max(time, limited), lasting);
  }
  return std::max(time + helper_time(config), floor_);
}

}  // namespace kw::recipe
