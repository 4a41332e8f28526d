#include "tile/swizzled_tiles.hpp"

#include "tile/descriptor.hpp"

namespace kw::tile {

using ir::Value;

SwizzledTiles::SwizzledTiles(ir::Builder& b, const MatrixOperand& operand, Shape shape)
    : b_(b),
      shape_(shape),
      panel_depth_(panel_depth(operand.tensor.type)),
      transposed_(operand.transposed),
      shuffled_(operand.shuffled) {
  const int overrun = panel_bytes(std::max(shape.outer, shape.outer_read)) - panel_bytes(shape.outer);
  buffer_ = b.shared(operand.tensor.name + "_tiles", int64_t{shape.stages} * tile_bytes() + overrun, kSwizzleAlignment);
}

int SwizzledTiles::panel_bytes(int outer) const { return (transposed_ ? round_up(outer, kSquare) : outer) * kRowBytes; }

Value SwizzledTiles::descriptor(Value stage, Value outer, int depth, Value panels) const {
  return descriptor_from(start(stage, outer, panels), 0, depth);
}

Value SwizzledTiles::start(Value stage, Value outer, Value panels) const {
  Value first_stage = descriptor_start(b_, buffer_) + (shuffled_ ? outer : outer * (kRowBytes / kDescriptorUnit));
  if (panels.exists()) first_stage = first_stage + panels * (panel_bytes(shape_.outer) / kDescriptorUnit);
  return first_stage + stage * (tile_bytes() / kDescriptorUnit);
}

Value SwizzledTiles::descriptor_from(Value start, int outer, int depth) const {
  if (shuffled_) {
    const int between_pieces = shape_.outer * kDescriptorUnit;
    return plain_descriptor(start, depth * 8 / panel_depth_ * between_pieces + outer * kDescriptorUnit, between_pieces);
  }
  const int in_panel = depth % panel_depth_ * (transposed_ ? kRowBytes : kRowBytes / panel_depth_);
  const int bytes = depth / panel_depth_ * panel_bytes(shape_.outer) + outer * kRowBytes + in_panel;
  return swizzled_descriptor(start, bytes, transposed_ ? kSquare * kRowBytes : 0);
}

Value SwizzledTiles::next_start(Value start, Value stage) const {
  const int step = tile_bytes() / kDescriptorUnit;
  return start + select(equal(stage, shape_.stages - 1), (1 - shape_.stages) * step, step);
}

}  // namespace kw::tile
