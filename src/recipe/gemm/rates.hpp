#pragma once

namespace kw::recipe {

/// The cost model's numbers. They are fitted together to the times of some thousands of kernels, so none is a fact
/// about the chip on its own. Times are in microseconds. scripts/fit_rates.py reads and rewrites this struct, whose
/// members must all be doubles above zero.
struct Rates {
  double column_time = 0.000197;  // For each column of a wgmma.
  double shared_read_factor = 1.15;
  double step_time = 0.0365;
  double lone_step_time = 0.0481;  // With no second warpgroup to fill the gaps.
  double skinny_step_time = 0.119;
  double unit_byte_time = 6.31e-6;  // From L2 into one compute unit.
  double l2_byte_time = 6e-8;       // From L2 into all of them.
  double memory_byte_time = 3.34e-7;
  double filled_row_factor = 5.18;
  double split_line_factor = 1.98;
  double reread_share = 0.201;
  double exposed_output_share = 0.196;
  double loads_in_a_round_trip = 1.67;
  double multiplies_in_a_round_trip = 2.63;

  // A warpgroup's own work between its wgmmas, and its waits: for a partial sum of fp8, and for a tile of MXFP4.
  double instruction_time = 0.0011;
  double block_scale_instructions = 0.821;
  double run_instructions = 19.1;  // More, over the length of a run of columns that share a scale.
  double promotion_wait_time = 0.0303;
  double promoted_step_time = 0.0875;
  double decode_time = 0.0653;
  double decode_wait_time = 0.0107;
  double decoded_step_time = 0.127;
  double crowding_share = 0.162;       // Of that work, which delays the tensor cores too.
  double team_sum_time = 9.28e-5;      // For each element, from each team.
  double decoded_byte_time = 2.91e-7;  // Less than memory's, since much of a decoded input stays in L2.

  // At the power limit, time is energy.
  double flop_energy = 1.08e-9;
  double shared_byte_energy = 3.67e-9;
  double l2_byte_energy = 2.46e-9;
  double own_work_energy = 0.000941;  // For each microsecond of it.

  double launch_time = 1.47;
  double skinny_launch_time = 0.981;
  double crowded_launch_time = 0.145;  // If it cannot start beside the kernel before it.
  double cluster_block_time = 0.0209;
  double restart_time = 0.253;
  double helper_time = 1.17;

  double epilogue_time = 0.0711;
  double output_time = 5.21e-5;  // For each element, as are the next two.
  double skinny_output_time = 6.91e-5;
  double cluster_sum_time = 7.04e-5;
  double deferred_share = 0.649;
  double pingpong_share = 0.156;
};

}  // namespace kw::recipe
