#include "emulator/hazards.hpp"

#include <algorithm>

namespace kw::emulator {
namespace {

constexpr int kFirstTensorSpace = 16;  // Spaces below it are the blocks' shared memories.

const ir::Op* writer_of(const ir::Kernel& kernel, int tensor) {
  const auto found =
      std::ranges::find_if(kernel.ops, [&](const ir::Op& op) { return kernel.tensor_written_by(op) == tensor; });
  return found == kernel.ops.end() ? nullptr : &*found;
}

Spot element_of(const ir::BoundTensor& tensor, int64_t row_of_batch, int64_t column) {
  const int64_t plane = row_of_batch / tensor.rows;
  const int64_t row = row_of_batch % tensor.rows;
  return {tensor.name, tensor.start_of(plane) + row * tensor.leading + column,
          fmt::format("row {}, column {} of matrix {} of {}", row, column, plane, tensor.name)};
}

}  // namespace

void Hazards::begin_launch(const Machine& machine) {
  machine_ = &machine;
  ++launch_;
  const std::vector<ir::BoundTensor>& tensors = machine.launch.tensors;
  for (int index = 0; index < std::ssize(tensors); ++index) {
    const ir::BoundTensor& tensor = tensors[index];
    const ir::Op* writer = writer_of(machine.kernel, index);
    if (writer == nullptr && !tensor.workspace_offset) continue;
    const int64_t pitch = tensor.workspace_offset ? tensor.leading : round_up(tensor.columns, 16);
    const int space = kFirstTensorSpace + static_cast<int>(tracked_.size());
    race::Shadow& shadow =
        tracked_
            .try_emplace(tensor.name, Tracked{tensor, pitch, {space, tensor.planes() * tensor.rows * pitch}, writer})
            .first->second.shadow;
    shadow.rewrites = tensor.workspace_offset ? race::Rewrites::ordered : race::Rewrites::never;
    if (machine.kernel.tiles_overlap) shadow.rewrites = race::Rewrites::freely;
  }
  by_index_.clear();
  for (size_t index = 0; index < tensors.size(); ++index) {
    const std::string& other_name = machine.kernel.tensors[index].may_be;
    const bool broadcast = tensors[index].batch > 1 && tensors[index].batch_stride == 0;
    const auto found = tracked_.find(other_name.empty() || broadcast ? tensors[index].name : other_name);
    by_index_.push_back(found == tracked_.end() ? nullptr : &found->second);
  }
}

void Hazards::begin_cluster(int64_t number) {
  const ir::Kernel& kernel = machine_->kernel;
  cluster_ = number;
  ordering_ = race::Ordering({kernel.cluster, kernel.warps, machine_->barriers_of_a_block});
  shared_.clear();
  shared_history_.clear();
  sites_.resize(1);
  origins_.resize(kept_origins_);
  for (int rank = 0; rank < kernel.cluster; ++rank) shared_.emplace_back(rank, kernel.shared_bytes());
}

std::optional<Finding> Hazards::unwritten_output() const {
  for (const auto& [name, tracked] : tracked_) {
    const ir::BoundTensor& tensor = tracked.tensor;
    for (int64_t row = 0; !tensor.workspace_offset && row < tensor.planes() * tensor.rows; ++row) {
      for (int64_t column = 0; column < tensor.columns; ++column) {
        if (tracked.shadow.taint(global_history_, row * tracked.pitch + column) != race::kUnwritten) continue;
        const Spot spot = element_of(tensor, row, column);
        const std::string line = ir::describe(tracked.writer->place);
        return Finding{"unwritten", fmt::format("{}: no store reaches {}", line, spot.text), {line}, {}, {}, name,
                       spot.element};
      }
    }
  }
  return std::nullopt;
}

void Hazards::find_shadow(const Step& step, Place& place, int64_t row_of_batch, int64_t column) {
  if (machine_->launch.overlaps && !ordering_.previous_kernel_has_ended(step.warp_in_cluster())) {
    fault_at(element_of(machine_->launch.tensors[place.tensor], row_of_batch, column), "missing_wait",
             "is not ordered after a wait for the previous kernel, which may still be running");
  }
  Tracked* tracked = by_index_[place.tensor];
  if (tracked == nullptr) return;
  place.shadow = &tracked->shadow;
  place.address = row_of_batch * tracked->pitch + column;
}

race::Site Hazards::note(const Step& step) {
  sites_.push_back(step.site());
  return static_cast<race::Site>(sites_.size()) - 1;
}

race::Actor Hazards::actor(const Step& step, LaneMask lanes) {
  return {step.warp_in_cluster(), lanes, std::popcount(lanes) == step.machine.kernel.warp_size, note(step)};
}

race::Taint Hazards::origin(const Step& step, Spot spot, const char* why) {
  origins_.push_back({step.site(), std::move(spot), why});
  return static_cast<race::Taint>(origins_.size()) - 1;
}

Fault Hazards::undefined(race::Taint origin, std::string_view what) const {
  const auto& [site, spot, why] = origins_[origin];
  Spot named = spot;
  named.text.clear();
  return {"undefined", fmt::format("{} comes from {}, which {} at", what, spot.text, why), named, site};
}

// Buffers may overlay each other, so prefer the latest one declared.
Spot Hazards::spot_of(int space, int64_t address) const {
  for (const auto& [name, tracked] : tracked_) {
    if (tracked.shadow.space() == space)
      return element_of(tracked.tensor, address / tracked.pitch, address % tracked.pitch);
  }
  Spot spot;
  for (const ir::SharedBuffer& buffer : machine_->kernel.buffers) {
    if (address >= buffer.offset && address < buffer.offset + buffer.bytes)
      spot = Spot::in_shared(buffer, address - buffer.offset);
  }
  if (machine_->kernel.cluster > 1) spot.text += fmt::format(" of block {}", machine_->blocks[space].index);
  return spot;
}

Fault Hazards::translate(const race::Hazard& hazard, std::optional<Spot> spot) const {
  if (hazard.space >= 0) spot = spot_of(hazard.space, hazard.address);
  return {hazard.kind, hazard.what(), spot,
          hazard.other == race::kNoSite ? std::nullopt : std::optional(site(hazard.other))};
}

Probe::Probe(const Step& step, Direction direction, race::Track track, LaneMask lanes) : step_(step) {
  Hazards* hazards = step.machine.hazards;
  if (hazards == nullptr || lanes == 0) return;
  const race::Actor actor = hazards->actor(step, lanes);
  if (step.machine.kernel.wavefronts && track == race::Track::lanes && step.op.buffer != ir::kNone) {
    begin(direction, hazards->ordering().issue(actor, race::Track::queued), actor.site, false, true);
    return;
  }
  const race::Epoch end = hazards->ordering().issue(actor, track);
  if (track != race::Track::lanes) hazards->ordering().must_end_before_exit(step.warp.rank, end, actor.site);
  begin(direction, end, actor.site, track == race::Track::stores || track == race::Track::queued);
}

Probe::Probe(const Step& step, Direction direction, race::Epoch end, bool async_proxy) : step_(step) {
  if (step.machine.hazards != nullptr) begin(direction, end, step.machine.hazards->note(step), async_proxy);
}

void Probe::begin(Direction direction, race::Epoch end, race::Site site, bool async_proxy, bool queued) {
  const Hazards& hazards = *step_.machine.hazards;
  constexpr uint8_t kOfFlags = 255;  // They race with all but each other, as one kind of atomic does.
  const bool on_a_flag = step_.op.code == ir::Opcode::set_flag || step_.op.code == ir::Opcode::await_flag;
  auto atomic = static_cast<uint8_t>(step_.op.is_atomic() ? 1 + static_cast<int>(step_.op.atomic) : 0);
  if (on_a_flag) atomic = kOfFlags;
  access_ = {
      end,   step_.warp_in_cluster(), site, hazards.launch_, hazards.cluster_, direction == writes, async_proxy, queued,
      atomic};
}

race::Touch& Probe::first_touch(const Place& place) {
  Hazards& hazards = *step_.machine.hazards;
  race::Access access = access_.value_or(race::Access{});
  if (place.tensor == ir::kNone) return touch_.emplace(hazards.shared_history_, hazards.ordering_, access);
  access.site = ~static_cast<race::Site>(hazards.kept_sites_.size());
  hazards.kept_sites_.push_back(step_.site());
  return touch_.emplace(hazards.global_history_, hazards.ordering_, access);
}

Undefined Probe::examine(const Place& from, int64_t bytes, race::Taint taint) {
  Hazards& hazards = *step_.machine.hazards;
  // An input that only may be the output holds the caller's data.
  if (from.tensor != ir::kNone && !step_.machine.kernel.tensors[from.tensor].may_be.empty()) return {};
  const race::History& history = from.tensor == ir::kNone ? hazards.shared_history_ : hazards.global_history_;
  const int64_t halves = ceil_div(bytes, 2);
  Undefined undefined{(1U << halves) - 1};
  const bool mixed = taint != race::kStale && !from.shadow->uniform(from.address, bytes / from.unit_bytes);
  for (int half = 0; mixed && half < halves; ++half) {
    const auto defined = [&](int64_t byte) {
      return from.shadow->taint(history, from.address + std::min(byte, bytes - 1) / from.unit_bytes) == 0;
    };
    if (defined(2 * half) && defined(2 * half + 1)) undefined.halves ^= 1U << half;
  }
  if (taint < 0 && born_ == 0) {
    const int64_t first = from.address + 2 * std::countr_zero(undefined.halves) / from.unit_bytes;
    born_ =
        hazards.origin(step_, hazards.spot_of(from.shadow->space(), first),
                       taint == race::kStale ? "was left from an earlier round of its stage" : "had not been written");
  }
  undefined.origin = taint < 0 ? born_ : taint;
  return undefined;
}

void Probe::write_halves(const Place& to, int64_t bytes, int lane, Undefined undefined) {
  if (to.tensor != ir::kNone && !step_.machine.launch.tensors[to.tensor].workspace_offset) {
    const Hazards& hazards = *step_.machine.hazards;
    const int64_t first = to.address + 2 * std::countr_zero(undefined.halves) / to.unit_bytes;
    throw hazards.undefined(undefined.origin, "the output at " + hazards.spot_of(to.shadow->space(), first).text);
  }
  if (to.tensor != ir::kNone) step_.machine.hazards->kept_origins_ = step_.machine.hazards->origins_.size();
  // Runs of equal halves keep the shadow compact.
  const int each = std::max(2, to.unit_bytes);
  const auto bad = [&](int64_t byte) { return (undefined.halves >> byte / 2 & (each - 1)) != 0; };
  for (int64_t first = 0, end = 0; first < bytes; first = end) {
    while (end < bytes && bad(end) == bad(first)) end += each;
    touch(to).by(lane, bad(first) ? undefined.origin : 0)(*to.shadow, to.address + first / to.unit_bytes,
                                                          (std::min(end, bytes) - first) / to.unit_bytes);
  }
}

}  // namespace kw::emulator
