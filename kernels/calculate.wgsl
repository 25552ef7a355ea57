// One workgroup adds up waiting partial sums, then one thread runs scalar instructions.
// uses: threads fold

const ADD = 0u;
const SUBTRACT = 1u;
const MULTIPLY = 2u;
const DIVIDE = 3u;
const ROOT = 4u;
const PUT = 5u;

// First the counts of totals and of instructions. Then the totals, as (first partial,
// count, register), and the instructions, as (code, target, a, b).
@group(0) @binding(0) var<storage, read> script: array<vec4<u32>>;
@group(0) @binding(1) var<storage, read> partials: array<vec4<Scalar>>;
@group(0) @binding(2) var<storage, read_write> registers: array<Scalar>;
@group(0) @binding(3) var<storage, read_write> halt: array<u32>;

@compute @workgroup_size(GROUP)
fn main(@builtin(local_invocation_index) lane: u32, @builtin(workgroup_id) group: vec3<u32>) {
    own_column = group.x;
    let running = halt[0] == 0u;
    let counts = script[0];
    for (var index = 1u; index <= counts.x; index++) {
        let total = script[index];
        var sums = vec4(Scalar(0));
        for (var k = lane; k < total.y; k += GROUP) { sums += partials[total.x + k]; }
        sums = group_fold(lane, sums);
        if lane == 0u && running {
            registers[total.z] = sums.x;
            registers[total.z + 1u] = sums.y;
            registers[total.z + 2u] = sums.z;
            registers[total.z + 3u] = sums.w;
        }
        workgroupBarrier();
    }
    if lane != 0u || !running { return; }

    for (var index = 1u; index <= counts.y; index++) {
        let instruction = script[counts.x + index];
        let to = instruction.y;
        let a = registers[instruction.z];
        let b = registers[instruction.w];
        switch instruction.x {
            case ADD: { registers[to] = a + b; }
            case SUBTRACT: { registers[to] = a - b; }
            case MULTIPLY: { registers[to] = a * b; }
            case DIVIDE: { registers[to] = select(a / b, Scalar(0), b == Scalar(0)); }
            case ROOT: { registers[to] = sqrt(a); }
            case PUT: { registers[to + u32(f32(a))] = b; }
            default: {
                if a <= b {
                    registers[to] = Scalar(1);
                    halt[0] = 1u;
                    return;
                }
            }
        }
    }
}
