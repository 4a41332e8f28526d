#include "tune/workbench.hpp"

#include <algorithm>
#include <numeric>
#include <random>

#include "recipe/gemm/cost.hpp"

namespace kw::tune {
namespace {

constexpr int64_t kRotatedBytes = 200 << 20;  // Four times the H100's L2.
constexpr int64_t kGuardBytes = 512;          // Before and after each tensor.
constexpr unsigned char kPoison = 0xff;

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

}  // namespace

Contender Contender::of(runtime::SolutionPointer solution, const device::Device& device) {
  const auto launcher = std::make_shared<const runtime::Launcher>(std::move(solution), &device);
  return {
      [launcher](const runtime::GemmArguments& arguments, device::Handle stream) { launcher->run(arguments, stream); },
      launcher->workspace_bytes()};
}

Workbench::Workbench(const device::Device& device, const GemmProblem& problem)
    : device_(device),
      problem_(problem),
      tensors_(problem.tensors()),
      scope_(device.context()),
      kernels_(device, stream_) {
  for (const auto& [name, matrix] : tensors_) {
    // A pointer is as badly aligned as the problem allows it to be.
    const bool skewed = matrix.alignment < kFullAlignment && name != "bias" && !name.ends_with("_scale");
    offsets_[name] = set_bytes_ + kGuardBytes + (skewed ? matrix.alignment : 0);
    set_bytes_ = round_up(checked_add(offsets_[name], matrix.bytes()) + kGuardBytes, kGuardBytes);
  }
  sets_ = set_bytes_ > 8 * kRotatedBytes ? 1 : std::clamp<int64_t>(ceil_div(kRotatedBytes, set_bytes_), 2, 64);
  const double floor = recipe::CostModel(problem, {}).floor_microseconds();
  calls_ = sets_ * static_cast<int64_t>(std::clamp(2000 / (floor + 1) / static_cast<double>(sets_), 1.0, 4.0));

  data_ = device::Buffer(sets_ * set_bytes_);
  stream_.fill(data_.data(), kPoison, data_.size());
  uint64_t seed = 0;
  for (int64_t set = 0; set < sets_; ++set) {
    for (const auto& [name, matrix] : tensors_) {
      if (name.ends_with("_scale")) {
        kernels_.randomise_scales(view(set, name), ++seed);
      } else if (name != "d") {
        kernels_.randomise(view(set, name), ++seed);
      }
    }
  }

  const int64_t elements = problem.batch * problem.m * problem.n;
  exact_ = device::Buffer(elements * int64_t{sizeof(double) + sizeof(float)});
  auto* exact = reinterpret_cast<double*>(exact_.data());
  reference_ = {.a = input(0, "a"),
                .w = input(0, "w"),
                .c = view(0, "c"),
                .bias = view(0, "bias"),
                .alpha = problem.alpha,
                .beta = problem.beta,
                .activation = static_cast<int64_t>(problem.activation),
                .tolerance = Tolerance::of(problem),
                .exact = exact,
                .bound = reinterpret_cast<float*>(exact + elements)};
  kernels_.compute_reference(reference_);
}

std::byte* Workbench::address(int64_t set, const std::string& name) const {
  return offsets_.contains(name) ? data_.data() + set * set_bytes_ + offsets_.at(name) : nullptr;
}

DeviceView Workbench::view(int64_t set, const std::string& name) const {
  return DeviceView::of(problem_, name, address(set, name));
}

DeviceInput Workbench::input(int64_t set, const std::string& name) const {
  if (!tensors_.contains(name + "_scale")) return {view(set, name)};
  return {view(set, name), view(set, name + "_scale"), problem_.scale_block(name)};
}

runtime::GemmArguments Workbench::arguments(int64_t set) const {
  return {.a = address(set, "a"),
          .w = address(set, "w"),
          .c = address(set, "c"),
          .bias = address(set, "bias"),
          .d = address(set, "d"),
          .workspace = workspace_.data(),
          .alpha = problem_.alpha,
          .beta = problem_.beta,
          .a_scale = address(set, "a_scale"),
          .w_scale = address(set, "w_scale")};
}

Converted Workbench::convert(const std::string& name, const Matrix& layout) const {
  const int64_t each = round_up(layout.bytes() + kGuardBytes, kGuardBytes);
  Converted converted{device::Buffer(sets_ * each)};
  stream_.fill(converted.memory.data(), 0, converted.memory.size());
  for (int64_t set = 0; set < sets_; ++set) {
    std::byte* copy = converted.memory.data() + set * each;
    kernels_.convert(input(set, name), DeviceView::of(layout, copy));
    converted.copies[address(set, name)] = copy;
  }
  return converted;
}

void Workbench::reserve_workspace(int64_t bytes) {
  if (bytes > workspace_.size()) workspace_ = device::Buffer(bytes);
}

Verdict Workbench::check(const Contender& contender) {
  const std::span<std::byte> guarded(address(0, "d") - kGuardBytes, tensors_.at("d").bytes() + 2 * kGuardBytes);
  reserve_workspace(contender.workspace_bytes);
  stream_.fill(workspace_.data(), kPoison, contender.workspace_bytes);
  stream_.fill(guarded.data(), kPoison, std::ssize(guarded));
  contender.enqueue(arguments(0), stream_.handle());
  return kernels_.judge(view(0, "d"), reference_, guarded);
}

std::vector<device::Graph> Workbench::capture(const std::vector<Contender>& contenders) {
  for (const Contender& contender : contenders) reserve_workspace(contender.workspace_bytes);
  std::vector<device::Graph> graphs;
  graphs.reserve(contenders.size());
  for (const Contender& contender : contenders) {
    graphs.emplace_back(stream_, [&] {
      for (int64_t call = 0; call < calls_; ++call) contender.enqueue(arguments(call % sets_), stream_.handle());
    });
  }
  return graphs;
}

std::vector<double> Workbench::race(const std::vector<Contender>& contenders, int rounds) {
  const std::vector<device::Graph> graphs = capture(contenders);
  std::vector<std::vector<double>> samples(graphs.size());
  std::vector<size_t> order(graphs.size());
  std::iota(order.begin(), order.end(), 0);
  std::minstd_rand random(std::random_device{}());
  for (int round = 0; round < rounds; ++round) {
    std::ranges::shuffle(order, random);
    for (const size_t index : order) {
      graphs[index].replay(stream_);  // Keeps the GPU busy while the timed replay is enqueued.
      samples[index].push_back(stream_.microseconds([&] { graphs[index].replay(stream_); }) /
                               static_cast<double>(calls_));
    }
  }
  std::vector<double> times(samples.size());
  std::ranges::transform(samples, times.begin(), median);
  return times;
}

std::vector<double> Workbench::sustain(const std::vector<Contender>& contenders, double seconds) {
  std::vector<double> times;
  for (const device::Graph& graph : capture(contenders)) {
    graph.replay(stream_);
    const double once = stream_.microseconds([&] { graph.replay(stream_); });
    const auto replays = static_cast<int64_t>(std::max(1.0, seconds * 1e6 / 2 / std::max(once, 1.0)));
    const auto half = [&] {
      for (int64_t i = 0; i < replays; ++i) graph.replay(stream_);
    };
    half();
    times.push_back(stream_.microseconds(half) / static_cast<double>(replays * calls_));
  }
  return times;
}

}  // namespace kw::tune
