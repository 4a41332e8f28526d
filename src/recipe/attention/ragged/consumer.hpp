#pragma once

#include "recipe/attention/ragged/buffers.hpp"

namespace kw::recipe {

/// The work of the warps that multiply: the main loop over the block's pieces, with their masks and their results.
void consume_pieces(ir::Builder& b, const AttentionTask& task, const RaggedBuffers& buffers);

/// For the second warpgroup of `waves=4x2`.
void follow_pieces(ir::Builder& b, const AttentionTask& task, const RaggedBuffers& buffers, const Handover& handover);

}  // namespace kw::recipe
