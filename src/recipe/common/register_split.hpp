// A producer warpgroup gives up registers so that the consumers can have them. Their sum must not exceed what the
// block starts with: ptxas accepts that without a word, and the kernel then hangs. The change only takes effect if the
// two roles are the arms of one branch.
#pragma once

#include "target/target.hpp"

namespace kw::recipe {

struct RegisterSplit {
  /// No split.
  RegisterSplit() = default;

  /// For so many consumer warpgroups, with `live` registers of data in each thread. The producer gets what it
  /// asks for if that leaves them enough.
  RegisterSplit(const Target& target, int consumers, int live, int of_producer = 40);

  /// That a consumer can get.
  static int most(const Target& target, int consumers);

  int producer = 0;  // Both are 0 if everyone keeps what they start with.
  int consumer = 0;
};

}  // namespace kw::recipe
