// A group's row, which lists its columns as they first appear. Rows are short here, so a
// search takes the place of the host's hash table.
// uses: threads set_up/items

struct Parameters {
    count: u32,
    n_slots: u32,
}

@group(0) @binding(1) var<storage, read> parents: array<u32>;
@group(0) @binding(2) var<storage, read> leaders: array<u32>;
@group(0) @binding(3) var<storage, read> successors: array<u32>;
@group(0) @binding(4) var<storage, read> starts: array<u32>;
@group(0) @binding(5) var<storage, read> lengths: array<u32>;
@group(0) @binding(6) var<storage, read> columns: array<u32>;
@group(0) @binding(7) var<storage, read> strengths: array<f32>;
@group(0) @binding(8) var<storage, read> excess: array<f32>;
@group(0) @binding(9) var<storage, read> new_starts: array<u32>;
@group(0) @binding(10) var<storage, read_write> new_lengths: array<u32>;
@group(0) @binding(11) var<storage, read_write> new_columns: array<u32>;
@group(0) @binding(12) var<storage, read_write> new_strengths: array<f32>;
@group(0) @binding(13) var<storage, read_write> new_excess: array<f32>;

fn item(group: u32) {
    let start = new_starts[group];
    var end = start;
    var rest = 0f;
    for (var cell = leaders[group]; cell != NOWHERE; cell = successors[cell]) {
        rest += excess[cell];
        let stop = starts[cell] + lengths[cell];
        for (var k = starts[cell]; k < stop; k++) {
            let other = parents[columns[k]];
            var strength = strengths[k];
            if other == NOWHERE {
                rest += strength;
            } else if other != group {
                var place = start;
                while place < end && new_columns[place] != other { place++; }
                if place < end {
                    strength += new_strengths[place];
                } else {
                    new_columns[place] = other;
                    end++;
                }
                new_strengths[place] = strength;
            }
        }
    }
    new_lengths[group] = end - start;
    new_excess[group] = max(rest, 0f);
}
