#include "import/aiter.hpp"

#include "errors.hpp"
#include "import/text_file.hpp"

namespace kw::import {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

ProblemList read(const std::string& bytes, const std::string& path = "in.csv") {
  ProblemList list;
  EXPECT_TRUE(read_aiter_csv(path, decode_text(bytes), list));
  return list;
}

std::vector<std::string> texts(const ProblemList& list) {
  std::vector<std::string> all(list.problems.size());
  std::ranges::transform(list.problems, all.begin(), &ListedProblem::text);
  return all;
}

std::string utf16(const std::string& ascii) {
  std::string bytes = "\xff\xfe";
  for (const char letter : ascii) bytes += {letter, '\0'};
  return bytes;
}

TEST(AiterCsv, ReadsTypesAndBias) {
  EXPECT_THAT(
      texts(
          read("M,N,K,bias,dtype,outdtype,scaleAB,bpreshuffle\n1,2,3,True,torch.float16,torch.float32,False,False\n")),
      ElementsAre("gemm m=1 n=2 k=3 a=f16 w=f16 out=f32 bias=1"));
}

TEST(AiterCsv, ReadsTheSameHoweverItWasSaved) {
  for (const std::string& bytes :
       std::vector<std::string>{"M,N,K\n#1,2,3\n# too slow!,2,3\n16,4096,512", "\xef\xbb\xbfM,N,K\r\n16,4096,512\r\n",
                                utf16("M\tN\tK\r\n16\t4096\t512\r\n"), "My shapes\n\n k ; n ; m \n;;\n512;4096.0;16\n",
                                "\"M\",\"N\",\"K\",\n\"16\",\"4096\",\"512\",\n"}) {
    EXPECT_THAT(texts(read(bytes)), ElementsAre("gemm m=16 n=4096 k=512 a=bf16 w=bf16 out=bf16")) << bytes;
  }
}

TEST(AiterCsv, ABadRowIsNamedByItsLine) {
  for (const char* row : {"1,2", "1,2,3,4", "1,x,3", "1,-2,3", "1,2.5,3", "1,4.000,3", "1,,3", "#N/A,2,3",
                          "#DIV/0!,2,3", "####,2,3", "1,\"2,3"}) {
    EXPECT_THAT(error_of(ErrorKind::input, [&] { read(std::string("M,N,K\n1,2,3\n") + row); }), HasSubstr("in.csv:3"))
        << row;
  }
}

TEST(AiterCsv, QuantisedRowsAreNeverReadAsBf16) {
  const ProblemList list = read("M,N,K,scaleAB\n1,2,3,True\n4,5,6,False\n");
  EXPECT_EQ(list.problems.size(), 1U);
  EXPECT_THAT(list.refusals, ElementsAre(HasSubstr("in.csv:2")));
  EXPECT_THAT(error_of(ErrorKind::unsupported, [] { read("M,N,K\n1,2,3\n", "a8w8_untuned_gemm.csv"); }),
              HasSubstr("a8w8"));
}

}  // namespace
}  // namespace kw::import
