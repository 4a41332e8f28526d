// Which layers of a model are quantised, and how: by its checkpoint's quantization_config, and then by swap_linears.
#pragma once

#include "import/model/architecture.hpp"
#include "import/model/checkpoint.hpp"
#include "import/model/options.hpp"

namespace kw::import::model {

class Quantisation {
 public:
  Quantisation(const Settings& settings, std::optional<Quantise> quantise);

  /// Nothing for a module that stays in 16 bits.
  [[nodiscard]] std::optional<Format> format_of(const std::string& module, Holder holder) const;

  /// The same by the checkpoint alone.
  [[nodiscard]] std::optional<Format> stored_format_of(const std::string& module) const;

  /// What the config holds that is not read.
  [[nodiscard]] std::vector<std::string> notices() const;

 private:
  const Wrapper* wrapper_;
  std::optional<Quantise> quantise_;
  std::vector<Rule> rules_;
};

}  // namespace kw::import::model
