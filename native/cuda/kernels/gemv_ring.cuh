// Streams one warp's units from VRAM through a ring of slots, in the order in which the warp multiplies them.
#pragma once

#include "gemv_plan.h"

namespace lw {

class Ring {
  public:
    const int split, units, tiles, tile_stride;
    const int part, first_tile;

    LW_INLINE Ring(const GemvPlan & plan, const Assignment & assigned, const Share & share, int warp) :
        split(1 << plan.split_log2), units(plan.units), tiles(pin(share.tiling.tiles)),
        tile_stride(pin(share.blocks << plan.teams_log2)), part(warp & (split - 1)),
        first_tile(pin((warp >> plan.split_log2)*share.blocks + assigned.block)),
        reader(plan.op, plan.op.matrices[assigned.matrix], share.tiling, assigned.expert),
        stages(pin(share.stages)), slot_bytes(pin(share.tiling.count_slot_bytes())),
        start(pin(plan.rings_offset + warp*stages*slot_bytes)), slot(start), next_tile(part < units ? first_tile : tiles),
        next_unit(part) {}

    template <typename Format> LW_INLINE void fill() {
#pragma unroll 1
        for (int stage = 0; stage < stages; stage++) {
            refill<Format>(get_lane());
        }
    }

    template <typename Format> LW_INLINE Fragment<Format> take(int tile, int unit, int lane) {
        static_assert(GemvPlan::max_stages == 2);
        stages == 1 ? wait_for_copies<0>() : wait_for_copies<1>();
        sync_warp();
        const Fragment<Format> fragment = reader.read<Format>(get_shared_memory() + slot, tile, unit, lane);
        sync_warp();
        refill<Format>(lane);
        return fragment;
    }

  private:
    template <typename Format> LW_INLINE void refill(int lane) {
        if (next_tile < tiles) {
            reader.start_copy<Format>(get_shared_memory() + slot, next_tile, next_unit, lane);
            const bool ends_tile = next_unit + split >= units;
            next_unit = ends_tile ? part : next_unit + split;
            next_tile += ends_tile ? tile_stride : 0;
        }
        commit_copies();
        slot = slot + slot_bytes == start + stages*slot_bytes ? start : slot + slot_bytes;
    }

    const TileReader reader;
    const int        stages, slot_bytes, start;
    int              slot;
    int              next_tile, next_unit;
};

}  // namespace lw
