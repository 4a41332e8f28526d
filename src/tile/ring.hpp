// A ring of shared-memory stages between one producer and its consumers. It owns the barriers and their parities.
#pragma once

#include "ir/builder.hpp"

namespace kw::tile {

class Ring {
 public:
  /// `readers` warps of each of `sharers` blocks of the cluster, this one included, read what one stage's loads bring.
  /// With a `copier`, one more warp adds to each stage, by lanes.
  Ring(ir::Builder& b, int stages, int readers, int sharers = 1, bool copier = false, const std::string& prefix = "");

  /// A ring whose stages `writers` warps fill themselves.
  static Ring written_by(int writers, ir::Builder& b, int stages, int readers, const std::string& prefix);

  /// A ring for which `copiers` warps gather rows that wgmma reads, while one of their lanes also loads boxes. One more
  /// warp must `relay` each stage.
  static Ring gathered_by(int copiers, ir::Builder& b, int stages, int readers);

  /// So many more warps `write` a share of each stage.
  void add_writers(int warps) { arrivals_ += warps; }

  /// For one lane, before anyone else touches the ring.
  void initialise() const;

  /// One role's position. Steps count on across tiles.
  class Cursor {
   public:
    explicit Cursor(const Ring& ring);

    /// Producer, in one lane: waits until the stage is free, and announces the bytes on their way to it.
    [[nodiscard]] ir::Value acquire(const ir::Operand& bytes) const;

    /// The same in two parts, of which the whole warp does the first. After a wait in one lane, the compiler no longer
    /// takes the warp to run together, and gives up its uniform registers.
    [[nodiscard]] ir::Value await_free(ir::Here at = ir::Here::current()) const;
    void expect(const ir::Operand& bytes) const;

    /// Writer: waits until the stage is free, has `store` fill this warp's share of it, and hands that to wgmma.
    void write(const std::function<void(ir::Value stage)>& store, ir::Here at = ir::Here::current()) const;

    /// The same for what only lanes read.
    void tell(const std::function<void(ir::Value stage)>& store, ir::Here at = ir::Here::current()) const;

    /// Writer: waits until the stage is free, and lets its readers have it as it is.
    void pass_on(ir::Here at = ir::Here::current()) const;

    /// Copier: waits until the stage is free, and has `copy` start the copies into it.
    void fill(const std::function<void(ir::Value stage)>& copy, ir::Here at = ir::Here::current()) const;

    /// Waits for a stage's gathered rows, and hands them to wgmma. A reader could, but its fence would also wait for
    /// its stores to global memory.
    void relay(ir::Here at = ir::Here::current()) const;

    /// Copier: after its last `fill`.
    void finish_copies() const;

    /// Producer: waits for the last releases. A block must not exit while its peers can still signal it.
    void drain(ir::Here at = ir::Here::current()) const;

    /// Consumer: waits until the stage has landed.
    [[nodiscard]] ir::Value await(ir::Here at = ir::Here::current()) const;

    /// Consumer: advances and waits for that stage too, if there are `more`, with no branch. Gives the last that
    /// landed.
    [[nodiscard]] ir::Value await_next(ir::Value more, ir::Here at = ir::Here::current()) const;

    [[nodiscard]] ir::Value stage() const { return stage_.get(); }
    void advance() const;
    void skip(ir::Value steps) const;

   private:
    const Ring& ring_;
    ir::Registers stage_;
    ir::Registers parity_;
  };

  /// Consumer: this warp has finished reading `stage`. `sharer` holds, in its first lanes, the ranks of the blocks that
  /// load into it. No other block may be told: nothing would keep it in step.
  void release(const ir::Operand& stage, ir::Value sharer = {}) const;
  void release_if(const ir::Operand& stage, ir::Value condition, ir::Value sharer = {}) const;  // With no branch.

  [[nodiscard]] int stages() const { return stages_; }

  /// Loads into stage s count their bytes on barrier s of these.
  [[nodiscard]] ir::Barriers landed() const { return full_; }

 private:
  ir::Builder& b_;
  int stages_;
  int readers_;
  int sharers_;
  int arrivals_;       // That fill a stage.
  int gatherers_ = 0;  // Lanes.
  ir::Barriers gathered_;
  ir::Barriers full_;
  ir::Barriers empty_;
};

}  // namespace kw::tile
