#include "recipe/gemm/hopper/skinny_loop.hpp"

#include "recipe/gemm/hopper/warpgroup.hpp"

namespace kw::recipe {

using ir::Registers;
using ir::Value;
using ir::Values;
using tile::SwizzledTiles;

SkinnyLoop::SkinnyLoop(ir::Builder& b, const GemmTask& task, Stages stages, Share share,
                       const std::vector<Registers>& sums)
    : b_(b),
      task_(task),
      stages_(stages),
      share_(share),
      sums_(sums),
      instruction_(warpgroup_instruction(task, share.width)) {}

void SkinnyLoop::pin_sums() const {
  for (const Registers& block : sums_) b_.pin(block);
}

Value SkinnyLoop::adds(Value step, int depth) const {
  return stages_.overwrites && depth == 0 ? not_equal(step, 0) : b_.truth(true);
}

// If the schedule drains, `body` releases its own stage. Otherwise it releases the one before, once that is read.
void SkinnyLoop::for_each_stage(const std::function<void(Value, Value, const ir::Builder::Body&)>& body) const {
  const Registers previous = b_.counter("previous", 0);
  if (!stages_.overwrites) pin_sums();
  b_.loop(stages_.steps, [&](Value step) {
    const Value stage = stages_.cursor.await();
    // With a branch here, ptxas would serialise wgmmas that take their weights from registers.
    body(stage, step, [&] { stages_.ring.release_if(previous.get(), step > 0, stages_.sharer); });
    if (!drains()) previous.set(stage);
    stages_.cursor.advance();
  });
  if (!drains()) {
    b_.wgmma_wait(0);
    const Value had_steps = task_.config.split_k > 1 ? stages_.steps > 0 : Value();
    if (stages_.frees_last) stages_.ring.release_if(previous.get(), had_steps, stages_.sharer);
  }
  pin_sums();
}

void SkinnyLoop::multiply(const SwizzledTiles& w) const {
  const SwizzledTiles& a = stages_.a;
  const int64_t transposes = (w.transposed() ? ir::kTransposeA : 0) | (a.transposed() ? ir::kTransposeB : 0);
  for_each_stage([&](Value stage, Value step, const ir::Builder::Body& release_previous) {
    b_.wgmma_fence();
    for (int depth = 0; depth < share_.depth; depth += instruction_.k) {
      for (int block = 0; block < std::ssize(sums_); ++block) {
        const Value row = share_.first_row + block * share_.row_step;
        b_.wgmma(instruction_, sums_[block], w.descriptor(stage, row, depth, share_.first_panel),
                 a.descriptor(stage, b_.integer(0), depth, share_.first_panel), adds(step, depth), transposes,
                 task_.config.tile.n - row);
      }
    }
    b_.wgmma_commit();
    b_.wgmma_wait(drains() ? 0 : 1);
    drains() ? release(stage) : release_previous();
  });
}

void SkinnyLoop::promote(const SwizzledTiles& w, const Scratch& scratch, const tile::ScaleTiles* w_scales,
                         const tile::ScaleTiles* a_scales) const {
  const Promotion promotion(b_, task_, scratch, {w, w_scales}, {stages_.a, a_scales},
                            {share_.first_row, share_.row_step, task_.config.tile.n, share_.first_panel});
  for (const Registers& block : sums_) {
    for (int i = 0; stages_.overwrites && i < share_.width / 2; ++i) block.set(i, 0.0F);
  }
  promotion.multiply(stages_.cursor, stages_.steps, sums_, [&](Value stage) { release(stage); });
}

void SkinnyLoop::decode(const Decoder& decoder, int fragment_sets) const {
  std::vector<Registers> sets(fragment_sets);
  for (Registers& set : sets) set = b_.registers("fragments", ir::Type::i32, kFragmentWords);
  for_each_stage([&](Value stage, Value step, const ir::Builder::Body& release_previous) {
    decode_stage(decoder, stage, step, sets, release_previous);
    b_.sync_warp();  // One lane tells the producer, for all.
    if (drains()) release(stage);
  });
  if (decoder.shortfall == 1) return;
  for (const Registers& block : sums_) {
    for (int i = 0; i < share_.width / 2; ++i) block.set(i, block.get(i) * decoder.shortfall);
  }
  if (stages_.overwrites) pin_sums();
}

// Each tile's codes are read one tile ahead of their decoding.
void SkinnyLoop::decode_stage(const Decoder& decoder, Value stage, Value step, const std::vector<Registers>& sets,
                              const ir::Builder::Body& after_first) const {
  const auto blocks = static_cast<int>(sums_.size());
  const int tiles = share_.depth / kTileSide * blocks;
  const auto read = [&](int tile) {
    const Value along = (share_.first_panel.exists() ? share_.first_panel : b_.integer(0)) + tile / blocks;
    return decoder.read(stage, step, share_.first_row / kTileSide + tile % blocks * (share_.row_step / kTileSide),
                        along);
  };
  Values next = read(0);
  for (int tile = 0; tile < tiles; ++tile) {
    const Values codes = next;
    if (tile + 1 < tiles) next = read(tile + 1);
    const Registers& fragments = sets[tile % sets.size()];
    const Values pairs = decoder.decode(codes);
    for (int i = 0; i < kFragmentWords; ++i) fragments.set(i, pairs[i]);
    b_.pin(fragments);
    b_.wgmma_fence();
    for (int j = 0; j < 4; ++j) {
      const int depth = tile / blocks * kTileSide + j * instruction_.k;
      b_.wgmma(instruction_, sums_[tile % blocks], fragments, 4 * j,
               stages_.a.descriptor(stage, b_.integer(0), depth, share_.first_panel), adds(step, depth));
    }
    b_.wgmma_commit();
    if (!drains()) {
      b_.wgmma_wait(1);
      if (tile == 0) after_first();
      continue;
    }
    const int in_flight = tile + 1 < tiles ? static_cast<int>(sets.size()) - 1 : 0;
    if (tiles == 2 && in_flight == 1)
      b_.could_be_left_out("no wait tells the two tiles apart; ptxas wants a group for each");
    if (tile >= in_flight) b_.wgmma_wait(in_flight);
  }
}

}  // namespace kw::recipe
