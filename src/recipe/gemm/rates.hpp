#pragma once

namespace kw::recipe {

/// The cost model's numbers. They are fitted together to the times of some thousands of kernels, so none is a fact
/// about the chip on its own. Times are in microseconds. scripts/fit_rates.py reads and rewrites this struct, whose
/// members must all be doubles above zero.
struct Rates {
  double column_time = 0.000198;  // For each column of a wgmma.
  double shared_read_factor = 1;
  double step_time = 0.0308;
  double lone_step_time = 0.0453;  // With no second warpgroup to fill the gaps.
  double skinny_step_time = 0.115;
  double unit_byte_time = 6.68e-06;  // From L2 into one compute unit.
  double l2_byte_time = 1.23e-07;    // From L2 into all of them.
  double memory_byte_time = 3.34e-07;
  double paired_factor = 2.44;  // With two blocks on a compute unit.
  double filled_row_factor = 6;
  double split_line_byte_time = 1.6e-05;  // Of the bytes that a block asks for, if their rows straddle lines.
  double reread_share = 0.0911;
  double merged_share = 0.645;        // Of the bytes that neighbouring blocks both read, without a cluster.
  double small_input_factor = 0.201;  // What a byte of a far smaller input costs the L2, beside one of the other.
  double short_run_bytes = 2.2;       // Memory is slower by this over the bytes that a step takes from one row.
  double exposed_output_share = 0.689;
  double loads_in_a_round_trip = 1.86;
  double multiplies_in_a_round_trip = 0.901;
  double latency = 0.615;      // Of a round trip, beside those.
  double held_stages = 0.793;  // Unless it drains its wgmmas, a consumer keeps the stage before too.

  // A warpgroup's own work between its wgmmas, and its waits: for a partial sum of fp8, and for a tile of MXFP4.
  double instruction_time = 0.000766;
  double block_scale_instructions = 0.844;
  double run_instructions = 22.8;  // More, over the length of a run of columns that share a scale.
  double promotion_wait_time = 0.00483;
  double promoted_step_time = 0.108;
  double decode_time = 0.0572;
  double decode_wait_time = 0.00589;
  double decoded_step_time = 0.129;
  double crowding_share = 0.615;        // Of that work, which delays the tensor cores too.
  double team_sum_time = 5.06e-05;      // For each element, from each team.
  double decoded_byte_time = 1.49e-07;  // Less than memory's, since much of a decoded input stays in L2.

  // At the power limit, time is energy.
  double flop_energy = 1.15e-09;
  double shared_byte_energy = 1.59e-09;
  double l2_byte_energy = 6.62e-10;
  double own_work_energy = 0.00096;  // For each microsecond of it.

  double launch_time = 1.63;
  double skinny_launch_time = 1.21;
  double crowded_launch_time = 0.00389;  // If it cannot start beside the kernel before it.
  double cluster_block_time = 0.00361;
  double restart_time = 0.943;
  double helper_time = 1.05;

  double epilogue_time = 0.0122;
  double output_time = 3.81e-05;  // For each element, as are the next two.
  double skinny_output_time = 6.75e-05;
  double cluster_sum_time = 7.86e-05;
  double deferred_share = 0.953;
  double pingpong_share = 0.0584;
};

}  // namespace kw::recipe
