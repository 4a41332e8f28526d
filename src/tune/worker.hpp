// The process that compiles and runs candidates, so that a crash, a GPU fault or a hang ends only this one.
//
// It receives `target` and `device` once, and then tasks under `prepare` or `tune`. It answers each `tune` with an
// `outcome`. In between it sends a `step` with a number as each begins, and then that number as `ended`, or as `failed`
// with a `cause`. After the latter its GPU may be unusable.
#pragma once

namespace kw::tune {

/// The argument that makes the program a worker.
constexpr const char* kWorkerCommand = "tune-worker";

/// Serves the channel on standard input until that closes.
[[noreturn]] void work();

}  // namespace kw::tune
