#include "compile/audit.hpp"

#include "errors.hpp"

namespace kw::compile {
namespace {

std::string log_of(int spilled, int registers, std::string_view remark = "") {
  return fmt::format(
      "{0}ptxas info    : Function properties for kernel\nptxas         .     {1} bytes stack frame, {1} bytes spill "
      "stores, {1} bytes spill loads\nptxas info    : Used {2} registers, used 1 barriers\n",
      remark, spilled, registers);
}

std::string objection(const std::string& log) {
  const Audit result = audit(log, {.warps = 12, .grown_registers = 232}, find_target("sm_90a"));
  return result.rejection ? result.rejection->code : "none";
}

TEST(Audit, AcceptsACleanLog) { EXPECT_EQ(objection(log_of(0, 168)), "none"); }
TEST(Audit, RejectsSpills) { EXPECT_EQ(objection(log_of(4, 168)), "spill"); }
TEST(Audit, RejectsARegisterSplitThatWouldHang) { EXPECT_EQ(objection(log_of(0, 160)), "register_split"); }

TEST(Audit, RejectsSerialisedWgmma) {
  EXPECT_EQ(objection(log_of(0, 168, "ptxas info    : (C7514) wgmma instructions are serialized\n")),
            "serialised_wgmma");
}

TEST(Audit, DoesNotPassALogThatItCannotRead) {
  EXPECT_THAT(error_of(ErrorKind::system, [] { objection(""); }), testing::HasSubstr("cannot be audited"));
}

}  // namespace
}  // namespace kw::compile
