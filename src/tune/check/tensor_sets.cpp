#include "tune/check/tensor_sets.hpp"

#include <algorithm>

namespace kw::tune {

int64_t TensorSets::rotated_bytes() { return (device::driver().hip ? 1024 : 200) << 20; }

TensorSets::TensorSets(std::map<std::string, Matrix> tensors, const device::Stream& stream)
    : tensors_(std::move(tensors)) {
  for (const auto& [name, matrix] : tensors_) {
    // A pointer is as badly aligned as the problem allows it to be.
    const bool skewed = matrix.alignment < kFullAlignment && name != "bias" && !name.ends_with("_scale");
    offsets_[name] = set_bytes_ + kGuardBytes + (skewed ? matrix.alignment : 0);
    set_bytes_ = round_up(checked_add(offsets_[name], matrix.bytes()) + kGuardBytes, kGuardBytes);
  }
  count_ = set_bytes_ > 8 * rotated_bytes() ? 1 : std::clamp<int64_t>(ceil_div(rotated_bytes(), set_bytes_), 2, 64);
  data_ = device::Buffer(count_ * set_bytes_);
  stream.fill(data_.data(), kPoison, data_.size());
}

std::byte* TensorSets::address(int64_t set, const std::string& name) const {
  return offsets_.contains(name) ? data_.data() + set * set_bytes_ + offsets_.at(name) : nullptr;
}

runtime::Arguments TensorSets::arguments(int64_t set, void* workspace) const {
  runtime::Arguments arguments({}, workspace);
  for (const auto& [name, matrix] : tensors_) arguments.set_pointer(name, address(set, name));
  return arguments;
}

std::span<std::byte> TensorSets::surroundings(const std::string& name) const {
  if (!tensors_.contains(name)) return {};
  return {address(0, name) - kGuardBytes, static_cast<size_t>(tensors_.at(name).bytes() + 2 * kGuardBytes)};
}

}  // namespace kw::tune
