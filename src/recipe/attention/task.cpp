#include "recipe/attention/task.hpp"

namespace kw::recipe {

using ir::Type;
using ir::Value;

Value HeadTensor::start_of(ir::Builder& b, Value entry, Value head) const {
  return widen(entry) * b.parameter(tensor.name + "_stride", tensor.batch_stride, Type::i64) +
         widen(head) * b.parameter(tensor.name + "_head_stride", tensor.head_stride, Type::i64);
}

Value HeadTensor::offset(ir::Builder& b, Value outer, Value inner) const {
  return widen(transposed ? inner : outer) * b.parameter(tensor.name + "_row_step", row_step, Type::i64) +
         widen(transposed ? outer : inner);
}

}  // namespace kw::recipe
