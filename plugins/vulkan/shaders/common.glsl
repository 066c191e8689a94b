// What every shader begins with: its table, its place in the launch, and access to its operands.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_EXT_spirv_intrinsics : require

// SignedZeroInfNanPreserve, for 32 bits. Without it, a driver may take every number to be finite.
spirv_execution_mode(capabilities = [4466], 4461, 32);

layout(local_size_x = GROUP_SIZE) in;
layout(push_constant) uniform Push { uint64_t failure; int first_group, phase, launch; };
layout(binding = 0) uniform Table { ivec4 words[256]; };

#define WORD(i) words[(i) / 4][(i) % 4]
#define ADDRESS(operand) packUint2x32(uvec2(WORD(2 * (operand)), WORD(2 * (operand) + 1)))
#define WORKSPACE ADDRESS(OPERANDS)
#define PLANNED(i) WORD(2 * OPERANDS + 2 + (i))

// The same number, but not as far as a compiler can tell. Mesa's software device simplifies x * 0
// and x - x even if they are precise.
#define OPAQUE(x) uintBitsToFloat(floatBitsToUint(x) ^ uint(launch >> 31))

#define LOCAL int(gl_LocalInvocationIndex)
#define GROUP (first_group + int(gl_WorkGroupID.x))
#define THREAD (GROUP * GROUP_SIZE + LOCAL)

void work();

// A dispatch may have more groups than the plan.
void main()
{
    if (GROUP < (phase < PLANNED(4) ? PLANNED(5) : PLANNED(6)))
        work();
}

#define CELL(Name, Type, size) \
    layout(buffer_reference, buffer_reference_align = size) buffer Name { Type value; };
#define ELEMENT(Cell, address, at, size) Cell(address + uint64_t(int64_t(at) * size)).value

#define OPERAND(Cell, load, store, operand, Computed, Stored, size, widen, narrow) \
    CELL(Cell, Stored, size) \
    Computed load(int at) { return Computed(widen(ELEMENT(Cell, ADDRESS(operand), at, size))); } \
    void store(int at, Computed x) { ELEMENT(Cell, ADDRESS(operand), at, size) = Stored(narrow(x)); }

// Four neighbouring factors in one load. They must be aligned to their whole size.
#define RUNS(Cell, load_run, operand, Stored, Loaded, size, widen) \
    CELL(Cell, Stored, 4 * size) \
    vec4 load_run(int at) \
    { \
        Loaded run = Loaded(ELEMENT(Cell, ADDRESS(operand), at, size)); \
        return vec4(widen(run.x), widen(run.y), widen(run.z), widen(run.w)); \
    }

// Takes a flat position apart, innermost axis first.
uint rest;
int peel(int size)
{
    uint whole = rest, divisor = uint(max(size, 1));
    rest = whole / divisor;
    return int(whole - rest * divisor);
}

CELL(Failure, int, 4)

// Moves a position along one axis of a table, unless the index is out of range.
bool step_along(inout int at, int64_t index, int extent, int stride)
{
    int position = int(index) < 0 ? int(index) + extent : int(index);
    if (int(index) != index || position < 0 || position >= extent) {
        Failure(failure).value = launch + 1;
        return false;
    }
    at += position * stride;
    return true;
}
