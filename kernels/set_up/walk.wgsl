// The lowest cell of a path pairs the cells along it.
// uses: threads set_up/items

struct Parameters {
    count: u32,
    most: u32,
}

@group(0) @binding(1) var<storage, read> above: array<u32>;
@group(0) @binding(2) var<storage, read> below: array<u32>;
@group(0) @binding(3) var<storage, read_write> lightness: array<f32>;
@group(0) @binding(4) var<storage, read_write> leaders: array<u32>;
@group(0) @binding(5) var<storage, read_write> successors: array<u32>;

fn item(head: u32) {
    let before = below[head];
    if before != NOWHERE && above[before] == head { return; }
    var cell = head;
    for (var done = 0u; done < parameters.most; done++) {
        let partner = above[cell];
        if partner == NOWHERE || below[partner] != cell { return; }
        leaders[partner] = cell;
        successors[cell] = partner;
        lightness[cell] = -lightness[cell];
        lightness[partner] = -lightness[partner];
        cell = above[partner];
        if cell == NOWHERE || below[cell] != partner { return; }
    }
}
