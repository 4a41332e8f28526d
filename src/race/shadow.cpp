#include "race/shadow.hpp"

#include <algorithm>

namespace kw::race {

void History::clear() {
  accesses_.clear();
  nodes_.resize(1);
  before_run_.clear();
}

Taint Shadow::taint(const History& history, int64_t address) const {
  const History::Id cell = cells_[address / kCell];
  return history.nodes_[cell < kSplit ? cell : split_[cell - kSplit][address % kCell]].taint;
}

Touch::Touch(History& history, const Ordering& ordering, const Access& access)
    : history_(history), ordering_(ordering), access_(access), id_(history.accesses_.size()) {
  history.accesses_.push_back(access);
}

Taint Touch::touch_slowly(Shadow& shadow, int64_t address, int64_t units) {
  Taint found = 0;
  if (access_.atomic != 0) shadow.has_atomics_ = true;
  const auto step = [&](History::Id& node) {
    const Taint taint = advance(node, shadow, address);
    found = found != 0 ? found : taint;
  };
  for (const int64_t end = address + units; address < end;) {
    History::Id& cell = shadow.cells_[address / Shadow::kCell];
    const int64_t stop = std::min(end, (address / Shadow::kCell + 1) * Shadow::kCell);
    if (cell < Shadow::kSplit && stop - address == Shadow::kCell) {
      step(cell);
      address = stop;
      continue;
    }
    if (cell < Shadow::kSplit) {
      shadow.split_.emplace_back().fill(cell);
      cell = Shadow::kSplit + shadow.split_.size() - 1;
    }
    for (auto& nodes = shadow.split_[cell - Shadow::kSplit]; address < stop; ++address)
      step(nodes[address % Shadow::kCell]);
  }
  return found;
}

Taint Touch::advance(History::Id& node, const Shadow& shadow, int64_t address) {
  if (node != from_) {
    std::vector<History::Node>& nodes = history_.nodes_;
    const History::Node before = nodes[node];
    try {
      for (History::Id read = node; access_.write && read != before.write; read = nodes[read].earlier) {
        require_after(nodes[read], shadow.rewrites);
      }
      if (shadow.has_atomics_ && !access_.write) require_after_other_kinds(node);
      if (before.write != 0) require_after(nodes[before.write], shadow.rewrites);
    } catch (Hazard& hazard) {
      hazard.space = shadow.space_;
      hazard.address = address;
      throw;
    }
    const Access& write = history_.accesses_[nodes[before.write].access];
    const bool stale =
        before.write != 0 && write.launch == access_.launch && ordering_.is_stale(access_.warp, write.epoch);
    from_ = node;
    to_ = nodes.size();
    found_ = stale ? kStale : before.taint;
    nodes.push_back(access_.write ? History::Node{id_, 0, to_, taint_, lane_}
                                  : History::Node{id_, node, before.write, before.taint, lane_});
  }
  node = to_;
  return found_;
}

// Reads need no order among themselves, nor do atomics of one kind. A counter has thousands of those, so whole runs
// of them are skipped.
void Touch::require_after_other_kinds(History::Id node) {
  const std::vector<History::Node>& nodes = history_.nodes_;
  const History::Id write = nodes[node].write;
  const auto skip_like = [&](History::Id id) {
    while (id != write && history_.accesses_[nodes[id].access].atomic == access_.atomic) {
      const auto run = history_.before_run_.find(id);
      id = run == history_.before_run_.end() ? nodes[id].earlier : run->second;
    }
    return id;
  };
  const History::Id first = skip_like(node);
  history_.before_run_[nodes.size()] = first;
  for (History::Id id = first; id != write; id = skip_like(nodes[id].earlier)) {
    if (history_.accesses_[nodes[id].access].launch != access_.launch) break;
    require_after(nodes[id], Rewrites::ordered);
  }
}

void Touch::require_after(const History::Node& earlier, Rewrites rewrites) const {
  const Access& other = history_.accesses_[earlier.access];
  const bool rewrite = other.write && access_.write;
  if (other.launch != access_.launch ||
      (rewrite && rewrites == Rewrites::freely && (earlier.taint == 0) == (taint_ == 0)))
    return;

  const bool changes = access_.write || access_.atomic != 0;
  const bool changed = other.write || other.atomic != 0;
  const bool same_cluster = other.cluster == access_.cluster;
  const bool same_lane = other.warp == access_.warp && earlier.lane == lane_ && lane_ != kManyLanes;
  const auto announces = [&](const Release& release) {
    return release.cluster == other.cluster && release.warp == other.warp && earlier.access < release.accesses;
  };
  const bool plain_read_of_a_store = other.write && !changes && !other.async_proxy && !access_.async_proxy;
  if (!same_cluster && plain_read_of_a_store && std::ranges::any_of(ordering_.acquired_by(access_.warp), announces))
    return;
  if (same_cluster && same_lane && other.queued && access_.queued) return;
  if (!same_cluster || !ordering_.has_ended(access_.warp, other.epoch, same_lane)) {
    const char* kind = changes ? (changed ? "write_after_write" : "write_after_read") : "read_after_write";
    const bool unawaited = same_cluster && ordering_.is_asynchronous(other.epoch);
    throw Hazard(kind, unawaited ? "is not ordered after a wait for the end of" : "is not ordered after", other.site);
  }
  if (rewrite && rewrites == Rewrites::never) throw Hazard("written_twice", "writes an output again after", other.site);
  if (changed && access_.async_proxy && !ordering_.has_ended(access_.warp, ordering_.fenced(other.epoch), same_lane)) {
    throw Hazard("missing_fence", "is not ordered after a proxy fence that follows", other.site);
  }
}

}  // namespace kw::race
