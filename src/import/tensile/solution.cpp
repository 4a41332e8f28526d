#include "import/tensile/solution.hpp"

#include <algorithm>
#include <array>

namespace kw::import::tensile {
namespace {

constexpr int64_t kMostTileSide = 4096;
constexpr int64_t kRowPadBytes = 16;

class Translation {
 public:
  Translation(const Combination& parameters, const GemmProblem& problem, const Target& target, Remarks& remarks)
      : parameters_(parameters), problem_(problem), target_(target), remarks_(remarks) {}

  std::string config() && {
    pin_instruction_and_tile();
    pin_stages();
    pin_copy();
    pin_schedule();
    pin_grid();
    return std::move(text_);
  }

 private:
  void pin(std::string_view key, const auto& value) { text_ += fmt::format(" {}={}", key, value); }

  [[nodiscard]] std::optional<int64_t> number(std::string_view name, int64_t least, int64_t most) const {
    const auto found = parameters_.find(name);
    return found == parameters_.end() ? std::nullopt : std::optional(found->second.integer(name, least, most));
  }

  void ignore(std::initializer_list<std::string_view> names) {
    for (const std::string_view name : names) {
      if (parameters_.contains(name)) remarks_.ignored.emplace(name);
    }
  }

  static int64_t bytes_in(DataType type, int64_t elements) {
    return elements * bytes_of(type) / elements_in_unit(type);
  }

  void pin_instruction_and_tile() {
    const auto found = parameters_.find("MatrixInstruction");
    if (found == parameters_.end()) return ignore({"DepthU"});
    const Yaml& node = found->second;
    std::vector<int64_t> numbers;
    for (const Yaml& entry : node.list("MatrixInstruction"))
      numbers.push_back(entry.integer("MatrixInstruction", 1, 256));
    if (!numbers.empty() && numbers.size() != 4 && numbers.size() != 9)
      node.reject("MatrixInstruction has {} numbers. Give 4 or 9.", numbers.size());
    if (!numbers.empty()) pin_instruction(numbers[0], numbers[1], numbers[2]);
    if (numbers.size() != 9) return ignore({"DepthU"});

    const int64_t blocks_along_m = std::min(numbers[4], numbers[3]);
    columns_ = numbers[0] * blocks_along_m * numbers[5] * numbers[7];
    rows_ = numbers[1] * (numbers[3] / blocks_along_m) * numbers[6] * numbers[8];
    if (std::max(rows_, columns_) > kMostTileSide || std::max(numbers[7], numbers[8]) > 64) {
      node.reject(
          "MatrixInstruction gives a tile of {}x{} for {}x{} waves; the limits are {} and 64 a side. Give less.",
          columns_, rows_, numbers[7], numbers[8], kMostTileSide);
    }
    depth_ = number("DepthU", -1, kMostTileSide).value_or(-1);
    if (depth_ <= 0) {
      constexpr int64_t kRowBytes = 128;
      depth_ = 2 * kRowBytes / bytes_in(problem_.w.type, 2);
      remarks_.changed.insert("where DepthU is not given, a step takes 128 bytes of K.");
    }
    pin("tile", fmt::format("{}x{}x{}", rows_, columns_, depth_));
    pin("waves", fmt::format("{}x{}", numbers[8], numbers[7]));
  }

  void pin_instruction(int64_t m, int64_t n, int64_t k) {
    const std::string name = fmt::format("m{}n{}k{}", n, m, k);
    const int block = is_mx(problem_.w.type) ? problem_.mx_block : 0;
    if (target_.instruction(MatrixScope::warp, problem_.a.type, problem_.w.type, name, block) != nullptr)
      return pin("mma", name);
    if (target_.instruction(MatrixScope::warp, problem_.a.type, problem_.w.type, "", block) == nullptr) return;
    remarks_.changed.insert(fmt::format("no {} kernel for {} uses a {}x{}x{} instruction, so its tiles get another.",
                                        name_of(problem_.w.type), target_.name, m, n, k));
  }

  // Tensile makes do with as many buffers as loads in flight, so one more must not be what rejects a config.
  void pin_stages() {
    const std::optional<int64_t> ahead = number("PrefetchGlobalRead", 0, 16);
    if (!ahead) return;
    if (*ahead == 0) remarks_.changed.insert("every kernel prefetches, so PrefetchGlobalRead 0 is read as 1.");
    const int64_t extra = kRowPadBytes + (is_mx(problem_.w.type) ? depth_ / problem_.mx_block : 0);
    const int64_t stage_bytes =
        rows_ * (bytes_in(problem_.a.type, depth_) + extra) + columns_ * (bytes_in(problem_.w.type, depth_) + extra);
    pin("stages", std::max<int64_t>(2, (*ahead + 1) * stage_bytes <= target_.shared_bytes ? *ahead + 1 : *ahead));
  }

  void pin_copy() {
    const std::optional<int64_t> mover = number("TDMInst", 0, 3);
    const std::optional<int64_t> direct = number("DirectToLds", 0, 3);
    if (mover.value_or(0) == 0) {
      if (direct > 1) remarks_.changed.insert("both inputs are copied alike, so DirectToLds 2 and 3 are read as 1.");
      if (!mover) ignore({"TDMSplit", "TDMIterateMode"});
      if (mover || direct) pin("copy", direct > 0 ? "direct" : "buffer");
      return ignore({"LdsPadA", "LdsPadB", "LdsBlockSizePerPadA", "LdsBlockSizePerPadB"});
    }
    if (mover != 3) remarks_.changed.insert("both inputs are copied alike, so TDMInst 1 and 2 are read as 3.");
    pin("copy", "tdm");
    if (const auto split = number("TDMSplit", 0, 1)) pin("tdm_split", *split);
    const int64_t iterate = number("TDMIterateMode", -1, 3).value_or(-1);
    if (iterate == 1 || iterate == 2)
      remarks_.changed.insert("both inputs are copied alike, so TDMIterateMode 1 and 2 are read as 3.");
    if (iterate >= 0) pin("tdm_iterate", iterate > 0 ? 1 : 0);
    pin_padding();
  }

  // Ours is the same for both inputs, and follows each row. -1 leaves it to the search.
  void pin_padding() {
    const auto bytes = [&](char operand, DataType type) -> std::optional<int64_t> {
      const int64_t elements = number(fmt::format("LdsPad{}", operand), -1, 1024).value_or(-1);
      const int64_t interval = number(fmt::format("LdsBlockSizePerPad{}", operand), -1, 1 << 20).value_or(-1);
      if (elements > 0 && interval > 0 && interval != bytes_in(type, depth_)) return std::nullopt;
      return elements < 0 ? -1 : bytes_in(type, elements);
    };
    const std::optional<int64_t> pad = bytes('A', problem_.w.type);
    const bool alike = pad && pad == bytes('B', problem_.a.type);
    if (alike && *pad < 0) return;
    if (alike && *pad % kRowPadBytes == 0 && *pad <= 512) return pin("pad", *pad);
    remarks_.changed.insert(
        "padding is left to the search unless LdsPadA and LdsPadB put the same multiple of 16 bytes after each row.");
  }

  void pin_schedule() {
    if (const auto algorithm = number("ScheduleIterAlg", 0, 4))
      pin("schedule", *algorithm == 0 ? "plain" : "interleaved");
    if (const auto ahead = number("PrefetchLocalRead", 0, 128)) pin("local_prefetch", *ahead > 0 ? 1 : 0);
  }

  void pin_grid() {
    const int64_t parts = number("GlobalSplitU", -1, 1024).value_or(-1);
    if (parts >= 0) pin("split_k", std::max<int64_t>(parts, 1));
    if (parts > 1) pin("reduce", "workspace");
    if (const auto found = parameters_.find("GlobalSplitUAlgorithm");
        parts > 1 && found != parameters_.end() && found->second.text(found->first) != "MultipleBuffer")
      remarks_.changed.insert(
          "a second kernel sums a split K, so every GlobalSplitUAlgorithm is read as MultipleBuffer.");
    const std::optional<int64_t> band = number("WorkGroupMapping", -1024, 1024);
    if (band > 0) pin("group_m", band.value_or(1));
    if (band && *band <= 0) remarks_.changed.insert("a WorkGroupMapping below 1 is left to the search.");
  }

  const Combination& parameters_;
  const GemmProblem& problem_;
  const Target& target_;
  Remarks& remarks_;
  std::string text_ = "family=staged";
  int64_t rows_ = 0;  // Of our tile. All three are 0 if it is not pinned.
  int64_t columns_ = 0;
  int64_t depth_ = 0;
};

}  // namespace

std::span<const std::string_view> honoured_parameters() {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"MatrixInstruction", "DepthU", "PrefetchGlobalRead", "PrefetchLocalRead", "ScheduleIterAlg", "DirectToLds",
       "TDMInst", "TDMSplit", "TDMIterateMode", "LdsPadA", "LdsPadB", "LdsBlockSizePerPadA", "LdsBlockSizePerPadB",
       "GlobalSplitU", "GlobalSplitUAlgorithm", "WorkGroupMapping", "MXScaleFormat"});
  return kNames;
}

std::string config_of(const Combination& parameters, const GemmProblem& problem, const Target& target,
                      Remarks& remarks) {
  return Translation(parameters, problem, target, remarks).config();
}

ScaleFormat scale_format_of(const Combination& parameters, const Yaml& globals, Remarks& remarks) {
  constexpr auto kNames = std::to_array<std::string_view>({"NoSwizzle", "HostPreSwizzle", "InMemorySwizzle", "Auto"});
  const auto found = parameters.find("MXScaleFormat");
  const Yaml given = found != parameters.end() ? found->second : globals["MXScaleFormat"];
  if (!given.null()) {
    const std::string& name = given.text("MXScaleFormat");
    if (name == "0" || name == "1") return name == "0" ? ScaleFormat::plain : ScaleFormat::host_swizzled;
    const size_t index = with_context(given.place(), [&] { return parse_choice("MXScaleFormat", name, kNames); });
    if (name != "Auto") return static_cast<ScaleFormat>(index);
  }
  if (const auto mover = parameters.find("TDMInst");
      mover != parameters.end() && mover->second.integer("TDMInst", 0, 3) != 0)
    remarks.changed.insert(
        "MX scales are read as plain matrices, although with TDM Tensile's default is InMemorySwizzle.");
  return ScaleFormat::plain;
}

GemmProblem with_scale_format(GemmProblem problem, ScaleFormat format) {
  if (format == ScaleFormat::memory_swizzled) {
    fail(ErrorKind::unsupported,
         "MXScaleFormat is InMemorySwizzle, a layout that no kernel reads. Give NoSwizzle or HostPreSwizzle.");
  }
  if (format == ScaleFormat::host_swizzled) problem.a_scale = problem.w_scale = {.shuffle = Shuffle::aiter};
  return problem;
}

}  // namespace kw::import::tensile
