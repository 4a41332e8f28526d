// What a Hugging Face config.json says of the work that one GPU does.
#pragma once

#include <compare>
#include <map>

#include "import/model/settings.hpp"
#include "problem/gemm/activation.hpp"

namespace kw::import::model {

/// What holds a weight decides who may quantise it.
enum class Holder : uint8_t {
  linear,   // An nn.Linear, or what else swap_linears changes.
  other,    // A class of the model's own.
  experts,  // One tensor for all of them, which a checkpoint stores as a layer each.
  router,   // No one quantises these.
};

struct Linear {
  std::vector<std::string> modules;  // Several, if this is the one product that a server fuses them into.
  int64_t outputs;
  int64_t inputs;
  bool bias = false;
  Holder holder = Holder::linear;
  int64_t count = 1;  // For each token.
};

/// A layer of routed experts. Shared ones are linear layers.
struct Experts {
  Linear gate_up;  // Of one expert. Their `count` is that of a token's routes.
  Linear down;
  int64_t count;
  Activation activation = Activation::swiglu;
  bool swappable = true;    // By swap_linears.
  bool transposed = false;  // As it then finds the weights.
  std::string objection;    // Why no kernel computes the layer. Empty if one does.
};

struct Attention {
  int64_t heads_q;
  int64_t heads_kv;
  int64_t head_dim;
  int64_t head_dim_v;
  int64_t longest;
  std::optional<int64_t> window;  // In our terms: the keys before a query's own.
  float softcap = 0;              // 0 if there is none.
  bool sinks = false;

  auto operator<=>(const Attention&) const = default;
};

struct Architecture {
  std::vector<Linear> linears;
  std::vector<Experts> experts;
  Linear head;                              // It sees only the last token of each sequence.
  std::map<Attention, int64_t> attentions;  // With the number of layers.
  bool latent = false;                      // Servers decode from a compressed cache.
  bool takes_our_attention = true;          // Through register_attention.
  std::vector<std::string> notices;
};

/// An input error for a config that lacks a size, or that `parts` GPUs cannot share.
Architecture read_architecture(const Settings& settings, int parts);

}  // namespace kw::import::model
