// A set-up kernel does for one item what its namesake in Python does for a range of them.
// Its parameters are the count of items and then that kernel's scalars, and its arrays keep
// their names. That kernel's module describes both.

const NOWHERE = 0xffffffffu;

@group(0) @binding(0) var<uniform> parameters: Parameters;

@compute @workgroup_size(GROUP)
fn main(thread: Thread) {
    for (var i = thread.grid.x; i < parameters.count; i += thread.groups.x * GROUP) { item(i); }
}
