#include "import/model/problems.hpp"

#include <algorithm>
#include <set>

#include "import/model/architecture.hpp"

namespace kw::import::model {
namespace {

constexpr int64_t kMostTokens = 8192;
constexpr int64_t kMostSequences = 256;

class Writer {
 public:
  Writer(const std::string& path, const Architecture& model, bool fnuz, ProblemList& list)
      : path_(path), model_(model), fnuz_(fnuz), list_(list) {}

  void add_linear(const Linear& linear, int64_t most_tokens) {
    GemmProblem problem{.n = linear.outputs, .k = linear.inputs};
    const bool quantised = linear.quantised && model_.fp8 != Scaling::none;
    const DataType input = quantised ? in_flavour(DataType::e4m3, fnuz_) : model_.type;
    problem.set_inputs(input, input);
    if (quantised) problem.a_scaling = problem.w_scaling = model_.fp8;
    problem.d.type = problem.c.type = model_.type;
    if (linear.bias) problem.bias = model_.type;
    for (problem.m = 1; problem.m <= most_tokens; problem.m *= 2) add(problem, linear.count);
  }

  void add_attention(std::optional<int64_t> window, int64_t layers) {
    AttentionProblem problem{.heads_q = model_.heads_q,
                             .heads_kv = model_.heads_kv,
                             .head_dim = model_.head_dim,
                             .head_dim_v = model_.head_dim_v,
                             .causal = Causal::bottom_right};
    problem.q.type = problem.k.type = problem.v.type = problem.o.type = model_.type;
    const auto add_with = [&](int64_t batch, int64_t queries, int64_t keys) {
      problem.batch = batch;
      problem.seq_q = queries;
      problem.seq_kv = keys;
      problem.window = window && *window < keys - 1 ? window : std::nullopt;
      add(problem, layers);
    };
    for (const int64_t length : within_reach({512, 2048, 8192})) add_with(1, length, length);
    if (model_.latent) {
      return refuse("there are no kernels that decode from a compressed cache, so only prefill attention is listed.");
    }
    problem.causal = Causal::none;
    problem.kv_lens = true;
    for (const int64_t length : within_reach({2048, 8192})) {
      for (const int64_t batch : {1, 8, 64}) add_with(batch, 1, length);
    }
  }

 private:
  [[nodiscard]] std::set<int64_t> within_reach(std::initializer_list<int64_t> lengths) const {
    std::set<int64_t> reached;
    for (const int64_t length : lengths) reached.insert(std::min(length, model_.longest));
    return reached;
  }

  void add(const auto& problem, int64_t count) {
    try {
      validate(problem);
    } catch (const Error& error) {
      return refuse(error.what());
    }
    list_.insert(problem, count);
  }

  void refuse(const std::string& reason) {
    if (reasons_.insert(reason).second) list_.refuse(fmt::format("{}: {}", path_, reason));
  }

  const std::string& path_;
  const Architecture& model_;
  bool fnuz_;
  ProblemList& list_;
  std::set<std::string> reasons_;
};

}  // namespace

void read_config(const std::string& path, const Yaml& config, const ReadOptions& options, ProblemList& list) {
  const Architecture model = read_architecture(config, options.tensor_parallel.value_or(1));
  for (const std::string& notice : model.notices) list.notices.push_back(fmt::format("{}: {}", path, notice));
  Writer writer(path, model, options.fnuz, list);
  for (const Linear& linear : model.linears) writer.add_linear(linear, kMostTokens);
  if (model.head) writer.add_linear(*model.head, kMostSequences);
  for (const auto& [window, layers] : model.layers_by_window) writer.add_attention(window, layers);
}

}  // namespace kw::import::model
