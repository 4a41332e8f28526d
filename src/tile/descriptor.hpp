// wgmma's descriptors of shared memory.
#pragma once

#include "ir/builder.hpp"

namespace kw::tile {

constexpr int kDescriptorUnit = 16;      // A descriptor counts in so many bytes.
constexpr int kSwizzleAlignment = 1024;  // Eight rows.

inline ir::Value descriptor_start(ir::Builder& b, ir::Shared buffer) {
  constexpr int kAddressMask = 0x3ffff;  // In a cluster, the bits above these hold the block's rank.
  return (b.address_of(buffer) & kAddressMask) / kDescriptorUnit;
}

/// Of what lies `bytes` after `start`, in swizzled rows of 128 bytes. A transposed operand has `between_panels` bytes
/// from 64 of its columns to the next.
inline ir::Value swizzled_descriptor(ir::Value start, int bytes, int between_panels = 0) {
  constexpr int kHighWord = 1 << 30 | kSwizzleAlignment / kDescriptorUnit;  // The swizzle, and the step of eight rows.
  return join_words(start + (bytes / kDescriptorUnit + (between_panels / kDescriptorUnit << 16)), kHighWord);
}

/// The same for rows of 16 bytes with no swizzle, whose next 16 bytes along K lie `between_pieces` further on.
inline ir::Value plain_descriptor(ir::Value start, int bytes, int between_pieces) {
  constexpr int kEightRows = 8;
  return join_words(start + (bytes / kDescriptorUnit + (between_pieces / kDescriptorUnit << 16)), kEightRows);
}

}  // namespace kw::tile
