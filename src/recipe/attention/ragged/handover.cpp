#include "recipe/attention/ragged/handover.hpp"

namespace kw::recipe {

using ir::Registers;
using ir::Type;
using ir::Value;
using ir::Values;

namespace {

constexpr int kPairs = 4;
constexpr int kWarp = 32;
constexpr int kLanes = kPairs * kWarp;
constexpr int kVector = 4;  // In words. A lane's rows take one more after its weights.

}  // namespace

int64_t Handover::bytes_for(int keys) { return int64_t{keys / 4 + kVector} * kLanes * 4; }

Handover::Handover(ir::Builder& b, int keys)
    : b_(b),
      full_(b.barriers("weights_full", kPairs)),
      empty_(b.barriers("weights_empty", kPairs)),
      words_(b.shared("handed_weights", bytes_for(keys), 16)) {}

void Handover::initialise() const {
  for (int pair = 0; pair < kPairs; ++pair) {
    b_.barrier_init(full_, pair, kWarp);
    b_.barrier_init(empty_, pair, kWarp);
  }
}

Handover::End::End(const Handover& handover, Value pair)
    : b_(handover.b_), handover_(handover), pair_(pair), parity_(b_.counter("handover_parity", 0)) {}

Value Handover::End::byte_of(int word) const { return (pair_ * kWarp + b_.lane()) * 16 + word * kLanes * 4; }

void Handover::End::signal(ir::Barriers barriers) const {
  b_.barrier_arrive(barriers, pair_);
  parity_.set(parity_.get() ^ 1);
}

void Handover::End::put(const Registers& weights, const SoftmaxRows& rows) const {
  b_.barrier_wait(handover_.empty_, pair_, parity_.get() ^ 1);
  for (int first = 0; first < weights.size(); first += kVector) {
    b_.store(handover_.words_, byte_of(first), 16,
             {weights.get(first), weights.get(first + 1), weights.get(first + 2), weights.get(first + 3)});
  }
  b_.store(handover_.words_, byte_of(weights.size()), 16, {rows[0].top, rows[0].total, rows[1].top, rows[1].total});
}

void Handover::End::send() const { signal(handover_.full_); }

SoftmaxRows Handover::End::receive(const Registers& weights) const {
  b_.barrier_wait(handover_.full_, pair_, parity_.get());
  const Values rows = b_.load(handover_.words_, byte_of(weights.size()), 16, Type::f32);
  for (int first = 0; first < weights.size(); first += kVector) {
    const Values words = b_.load(handover_.words_, byte_of(first), 16, Type::i32);
    for (int i = 0; i < kVector; ++i) weights.set(first + i, words[i]);
  }
  signal(handover_.empty_);
  return {{{rows[0], rows[1]}, {rows[2], rows[3]}}};
}

}  // namespace kw::recipe
