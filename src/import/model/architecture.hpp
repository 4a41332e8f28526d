// What a Hugging Face config.json says of the work that one GPU does.
#pragma once

#include <map>

#include "import/yaml.hpp"
#include "problem/gemm.hpp"

namespace kw::import::model {

struct Linear {
  int64_t outputs;
  int64_t inputs;
  int64_t count;  // In one pass through the model.
  bool bias = false;
  bool quantised = true;  // If the model is.
};

struct Architecture {
  DataType type = DataType::bf16;
  Scaling fp8 = Scaling::none;
  std::vector<Linear> linears;
  std::optional<Linear> head;  // It sees only the last token of each sequence.

  int64_t heads_q = 0;
  int64_t heads_kv = 0;
  int64_t head_dim = 0;
  int64_t head_dim_v = 0;
  int64_t longest = 0;
  bool latent = false;                                         // It decodes from a compressed cache.
  std::map<std::optional<int64_t>, int64_t> layers_by_window;  // In our terms: the keys before a query's own.

  std::vector<std::string> notices;
};

/// An input error for a config that lacks a size, or that `parts` GPUs cannot share.
Architecture read_architecture(const Yaml& config, int parts);

}  // namespace kw::import::model
