#include "import/rocmlir/attention.hpp"

#include <algorithm>
#include <array>

namespace kw::import::rocmlir {
namespace {

// Of a flag that has been renamed, the name that the line uses.
std::string_view either(const FlagLine& flags, std::string_view name, std::string_view former) {
  if (flags.has(name) && flags.has(former)) bad_input("-{} is the former name of -{}. Give one of them.", former, name);
  return flags.has(former) ? former : name;
}

AttentionProblem read_sizes_and_tensors(const FlagLine& flags) {
  const auto required = [&](const char* name, int64_t most) {
    const std::optional<int64_t> value = flags.integer(name, 1, most);
    if (!value)
      bad_input("the flag -{} is missing. A line needs -seq_len_q, -seq_len_k, -head_dim_qk and -head_dim_v.", name);
    return *value;
  };
  AttentionProblem problem{.batch = flags.integer("g", 1, kMaxExtent).value_or(1),
                           .heads_q = flags.integer("num_heads_q", 1, kMaxExtent).value_or(1),
                           .heads_kv = flags.integer("num_heads_kv", 1, kMaxExtent).value_or(1),
                           .seq_q = required("seq_len_q", kMaxLength),
                           .seq_kv = required("seq_len_k", kMaxLength),
                           .head_dim = required("head_dim_qk", kMaxExtent),
                           .head_dim_v = required("head_dim_v", kMaxExtent),
                           .scale = 1.0F,
                           .lse = flags.boolean("return_lse").value_or(false)};
  // With 1, rocMLIR's caller has no parts to combine. Ours never has, so the search is left free.
  if (const int64_t parts = flags.integer("split_kv", 1, kMaxSplits).value_or(1); parts > 1)
    problem.split_kv = static_cast<int>(parts);
  if (flags.boolean("with-attn-scale").value_or(false)) problem.score_scale = Storage{};
  const bool transposed_bias = flags.boolean("transBias").value_or(false);
  if (flags.boolean("with-attn-bias").value_or(false)) problem.bias = Storage{.transposed = transposed_bias};
  if (transposed_bias && !problem.bias)
    bad_input("-transBias is true, but there is no bias. Add -with-attn-bias true.");
  return problem;
}

// Which keys are hidden, in rocMLIR's terms.
struct Mask {
  bool causal;
  std::vector<int64_t> offsets;       // Query i sees the keys up to i + offset. None, or one for each sequence.
  std::vector<int64_t> last_indices;  // Inclusive. The same.
  std::optional<int64_t> look_back;   // From the last index, whichever the query.
};

Mask read_mask(const FlagLine& flags, const AttentionProblem& problem) {
  const auto of_each_sequence = [&](std::string_view name, int64_t least, int64_t most) {
    std::vector<int64_t> values = flags.integers(name, least, most);
    if (!values.empty() && std::ssize(values) != problem.batch) {
      bad_input("-{} has {} value{}, but -g is {}. Give one for each entry of the batch.", name, values.size(),
                values.size() == 1 ? "" : "s", problem.batch);
    }
    return values;
  };
  const int64_t last_key = problem.seq_kv - 1;
  Mask mask{.causal = flags.boolean("causal").value_or(false),
            .offsets = of_each_sequence("prefix_offset", -kMaxExtent, kMaxExtent),
            .last_indices = of_each_sequence(either(flags, "last_valid_kv_index", "current_seq_len"), 0, last_key)};
  const std::string_view window = either(flags, "sliding_window_look_back", "sliding_window_size");
  if (flags.text(window) != "-1") mask.look_back = flags.integer(window, 1, last_key);
  if (!mask.offsets.empty() && !mask.causal)
    bad_input("-prefix_offset moves the causal mask, but there is none. Add -causal true.");
  return mask;
}

void apply_causal(const Mask& mask, AttentionProblem& problem) {
  bool from_first = true;
  bool from_last = true;
  bool idle = true;
  for (size_t i = 0; i < mask.offsets.size(); ++i) {
    const int64_t length = mask.last_indices.empty() ? problem.seq_kv : mask.last_indices[i] + 1;
    from_first = from_first && mask.offsets[i] == 0;
    from_last = from_last && mask.offsets[i] == length - problem.seq_q;
    idle = idle && mask.offsets[i] >= length - 1;
  }
  if (from_last && !mask.offsets.empty()) {
    problem.causal = Causal::bottom_right;
  } else if (from_first) {
    problem.causal = Causal::top_left;
  } else if (idle) {
    problem.causal = Causal::none;
  } else if (problem.seq_q == 1 && !mask.look_back) {
    problem.kv_lens = true;  // For a lone query, an offset is a last index.
  } else {
    fail(ErrorKind::unsupported,
         "-prefix_offset: there are no kernels for these offsets. Give 0 for every sequence, or for each its length "
         "less -seq_len_q ({} at full length).",
         problem.seq_kv - problem.seq_q);
  }
}

// rocMLIR's window ends at the last index and ours at each query's position, so the two must be the same.
void apply_window(int64_t look_back, AttentionProblem& problem) {
  if (problem.seq_q == 1 && problem.causal != Causal::top_left) {
    problem.window = look_back;
  } else if (look_back < problem.seq_kv - 1) {  // Otherwise it hides nothing.
    fail(ErrorKind::unsupported,
         "a window of {} keys before the last index, {}: there are only kernels for a window before each query. Give "
         "one query and no top-left mask, or write a problem line with window={}.",
         look_back, problem.seq_q > 1 ? fmt::format("for {} queries", problem.seq_q) : "with a top-left causal mask",
         look_back);
  }
}

std::vector<DataType> read_types(const FlagLine& flags) {
  constexpr auto kLacking = std::to_array<std::string_view>({"f32", "i8", "fp8", "bf8", "f8", "f4E2M1FN"});
  const std::optional<std::string_view> name = flags.text("t");
  if (!name) return {DataType::f16, DataType::bf16};
  if (name == "f16") return {DataType::f16};
  if (name == "bf16") return {DataType::bf16};
  if (std::ranges::find(kLacking, name->substr(0, name->find('_'))) == kLacking.end())
    bad_input("-t is {}, which is none of rocMLIR's types. Use f16 or bf16.", quote(*name));
  fail(ErrorKind::unsupported, "-t is {}: there are no attention kernels for that. Use f16 or bf16.", quote(*name));
}

// A transposition that is not given stands for both values.
std::vector<AttentionProblem> in_each_layout(const FlagLine& flags, const AttentionProblem& problem) {
  std::vector<AttentionProblem> layouts = {problem};
  for (const auto& [name, tensor] :
       {std::pair("transQ", &AttentionProblem::q), std::pair("transK", &AttentionProblem::k),
        std::pair("transV", &AttentionProblem::v), std::pair("transO", &AttentionProblem::o)}) {
    const std::optional<bool> given = flags.boolean(name);
    const bool usual = tensor == &AttentionProblem::k;  // rocMLIR's plain K is [head_dim, seq_kv].
    std::vector<AttentionProblem> more;
    for (AttentionProblem layout : layouts) {
      for (const bool value : {usual, !usual}) {
        (layout.*tensor).transposed = value != usual;
        if (given.value_or(value) == value) more.push_back(layout);
      }
    }
    layouts = std::move(more);
  }
  return layouts;
}

AttentionProblem with_type(AttentionProblem problem, DataType type) {
  problem.q.type = problem.k.type = problem.v.type = problem.o.type = type;
  if (problem.score_scale) problem.score_scale->type = type;
  if (problem.bias) problem.bias->type = type;
  return problem;
}

// All values are read before any is refused, so that a malformed line is always an error.
std::vector<Problem> problems_of(const FlagLine& flags) {
  AttentionProblem plain = read_sizes_and_tensors(flags);
  const Mask mask = read_mask(flags, plain);
  plain.kv_lens = !mask.last_indices.empty();
  const std::vector<AttentionProblem> layouts = in_each_layout(flags, plain);
  const std::string_view softmax = flags.text("softmax_dtype").value_or("f32");
  std::vector<Problem> problems;
  for (const DataType type : read_types(flags)) {
    for (const AttentionProblem& layout : layouts) {
      AttentionProblem problem = with_type(layout, type);
      validate(problem);
      if (mask.causal) apply_causal(mask, problem);
      if (mask.look_back) apply_window(*mask.look_back, problem);
      problems.emplace_back(problem);
    }
  }
  if (softmax != "f32")
    fail(ErrorKind::unsupported, "-softmax_dtype is {}: there are no kernels for that. Use f32.", quote(softmax));
  return problems;
}

}  // namespace

std::span<const std::string_view> attention_flags() {
  static const std::vector<std::string_view> kAll = split_words(
      "t g num_heads_q num_heads_kv seq_len_q seq_len_k head_dim_qk head_dim_v transQ transK transV transO causal "
      "prefix_offset last_valid_kv_index current_seq_len sliding_window_look_back sliding_window_size with-attn-scale "
      "with-attn-bias transBias return_lse split_kv softmax_dtype");
  return kAll;
}

Reading read_attention(const FlagLine& flags) {
  Reading reading{problems_of(flags)};
  if (!flags.has("t")) {
    reading.notices.emplace_back(
        "a line without -t stands for every type. Such lines are read as f16 and bf16; f32 and i8 have no attention "
        "kernels.");
  }
  if (reading.problems.front().attention()->kv_lens) {
    reading.notices.emplace_back(
        "the sequences' last indices are run-time data. Such lines are read as kv_lens=1 without the values, and are "
        "timed at full length.");
  }
  return reading;
}

}  // namespace kw::import::rocmlir
