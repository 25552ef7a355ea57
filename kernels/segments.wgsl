// Deals out the rows of a CSR structure: a short row to a thread, a long one to a workgroup.

struct Deal {
    n_rows: u32,
    longest_short: u32,
    takes_long: u32,  // this dispatch is for the long rows, from `first_long` on
    first_long: u32,
}

@group(0) @binding(10) var<uniform> deal: Deal;
@group(0) @binding(11) var<storage, read> offsets: array<u32>;
@group(0) @binding(12) var<storage, read> long_rows: array<u32>;

// A thread reads four entries at a time: k + spread, for k from `start` in steps of `step`.
struct Share {
    row: u32,
    start: u32,
    end: u32,
    step: u32,
    spread: vec4<u32>,
    stores: bool,
}

fn long_share(thread: Thread) -> Share {
    let row = long_rows[deal.first_long + thread.group.x];
    let spread = GROUP * vec4(0u, 1u, 2u, 3u);
    let start = offsets[row] + thread.lane;
    return Share(row, start, offsets[row + 1u], 4u * GROUP, spread, thread.lane == 0u);
}

fn short_share(row: u32) -> Share {
    let start = offsets[row];
    let end = offsets[row + 1u];
    let is_short = end - start <= deal.longest_short;
    return Share(row, start, select(start, end, is_short), 4u, vec4(0u, 1u, 2u, 3u), is_short);
}

// The kernel that uses this file defines `fold_share` and `store`.
@compute @workgroup_size(GROUP)
fn main(thread: Thread) {
    if deal.takes_long != 0u {
        let share = long_share(thread);
        let total = group_fold(thread.lane, fold_share(share));
        if share.stores { store(share.row, total); }
        return;
    }
    for (var row = thread.grid.x; row < deal.n_rows; row += thread.groups.x * GROUP) {
        let share = short_share(row);
        if share.stores { store(row, fold_share(share)); }
    }
}
