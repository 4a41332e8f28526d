#include "compile/clang.hpp"

#include <filesystem>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "compile/code_object.hpp"
#include "compile/process.hpp"

namespace kw::compile {
namespace {

constexpr std::string_view kWayOut =
    "Install clang-22, lld-22 and llvm-22, or set KERNWRIGHT_CLANG to the path of a clang that has its lld and "
    "llvm-objdump.";

struct Search {
  std::optional<Clang> clang;
  std::string why_absent;
};

Search search() {
  const std::optional<std::string> chosen = environment("KERNWRIGHT_CLANG");
  if (chosen == "none") return {std::nullopt, "KERNWRIGHT_CLANG is none"};
  if (chosen) try {
      const std::optional<std::string> path = find_program(*chosen);
      if (!path) bad_input("it is not a program");
      return {Clang(*path), {}};
    } catch (const Error& error) {
      bad_input("KERNWRIGHT_CLANG is {}, but {}. {}", quote(*chosen), error.what(), kWayOut);
    }

  std::vector<std::string> faults;
  const std::string rocm = environment("ROCM_PATH").value_or("/opt/rocm");
  for (const std::string& name : {std::string("clang-22"), std::string("amdclang++"), rocm + "/llvm/bin/amdclang++"}) {
    try {
      if (const auto path = find_program(name)) return {Clang(*path), {}};
    } catch (const Error& error) {
      faults.emplace_back(error.what());
    }
  }
  return {std::nullopt, faults.empty() ? "neither clang-22 nor amdclang++ was found" : faults.front()};
}

const Search& searched() {
  static const Search kSearch = search();
  return kSearch;
}

std::string one_line(std::string_view text) { return join(split_words(text.substr(0, 600)), " "); }

}  // namespace

const Clang* Clang::find() {
  const std::optional<Clang>& found = searched().clang;
  return found ? &*found : nullptr;
}

const Clang& Clang::require() {
  const Clang* found = find();
  if (found == nullptr)
    fail(ErrorKind::system, "there is no compiler for AMD's targets: {}. {}", searched().why_absent, kWayOut);
  return *found;
}

std::vector<std::string> Clang::flags(const std::string& architecture) {
  // No contraction: the IR says where a product is fused. A unit's id would make the binary depend on its file's path.
  return {"-xhip",
          "-std=c++20",
          "-O3",
          "--offload-arch=" + architecture,
          "--offload-device-only",
          "--no-gpu-bundle-output",
          "-nogpulib",
          "-nogpuinc",
          "-ffp-contract=off",
          "-fuse-cuid=none",
          "-w"};
}

Clang::Clang(std::string path) : path_(std::move(path)) {
  const std::string banner = run_program({path_, "--version"}).output;
  version_ = banner.substr(0, banner.find('\n'));
  if (version_.find("clang version") == std::string::npos) fail(ErrorKind::system, "{} is not clang", path_);

  // Without tools of its own, clang would take those of any other version from PATH.
  constexpr std::string_view kInstalled = "InstalledDir: ";
  const size_t at = banner.find(kInstalled);
  const std::string folder =
      at == std::string::npos ? std::filesystem::path(path_).parent_path().string()
                              : banner.substr(at + kInstalled.size(), banner.find('\n', at) - at - kInstalled.size());
  for (const char* tool : {"lld", "llvm-objdump"}) {
    if (!find_program(folder + "/" + tool)) fail(ErrorKind::system, "{} has no {} in {}", path_, tool, folder);
  }
  disassembler_ = folder + "/llvm-objdump";
}

CompilerOutput Clang::compile(const std::string& source, const std::string& architecture) const {
  const TemporaryFolder folder;
  const std::string input = folder.file("kernel.hip");
  const std::string output = folder.file("kernel.hsaco");
  replace_file(input, source);
  std::vector<std::string> command = flags(architecture);
  command.insert(command.begin(), path_);
  command.insert(command.end(), {"-Rpass-analysis=kernel-resource-usage", "-fno-caret-diagnostics",
                                 "-fno-crash-diagnostics", input, "-o", output});
  const auto [succeeded, log] = run_program(command);
  if (!succeeded) {
    const size_t error = log.find("error: ");
    internal_error("{} failed: {}", version_, one_line(log.substr(error == std::string::npos ? 0 : error)));
  }
  return {read_file(output), log + std::string(kDisassemblyHeading) + disassemble(output)};
}

std::string Clang::disassemble(const std::string& file) const {
  const auto [succeeded, listing] =
      run_program({disassembler_, "--disassemble", "--symbolize-operands", "--no-leading-addr", file});
  if (!succeeded) fail(ErrorKind::system, "{} failed: {}", disassembler_, one_line(listing));
  std::string bare;
  for (const std::string_view line : split(listing, '\n')) {
    const std::string_view code = trim(line.substr(0, line.find("//")));
    if (code.ends_with(">:") || (line.starts_with('\t') && !code.empty())) bare.append(code).push_back('\n');
  }
  return bare;
}

}  // namespace kw::compile
