// An encoded operand, which is decoded as it is read. A position counts codes from the first.
CELL(Word, uint, 4)
CELL(TwoWords, uvec2, 8)
CELL(FourWords, uvec4, 16)

// Item `at` of an array of items of `size` bits, in the low bits, with some that follow above it.
uint bits_at(uint64_t address, uint at, uint size)
{
    return ELEMENT(Word, address, at / (32 / size), 4) >> at % (32 / size) * size;
}

float parameter(uint64_t offset, int at)
{
    return AS_PARAMETER(bits_at(CODES + offset, uint(at) / BLOCK, PARAMETER_BITS));
}

// Four codes from the low bits of `words`, before they are scaled.
vec4 unpack_run(uvec2 words, int at)
{
#if BITS == 16
    return vec4(unpackHalf2x16(words.x), unpackHalf2x16(words.y));
#else
    uvec4 codes = uvec4(words.x) >> uvec4(0, 1, 2, 3) * BITS & (1 << BITS) - 1;
#ifdef LEVELS
    const uint levels[] = uint[](LEVELS);
    return uintBitsToFloat(uvec4(levels[codes.x], levels[codes.y], levels[codes.z], levels[codes.w]));
#else
    return vec4(codes) - ZERO_POINT(at);
#endif
#endif
}

vec4 decode(uvec2 words, int at)
{
    precise vec4 run = unpack_run(words, at) * parameter(SCALES, at);
    return run;
}

float LOAD(int at) { return decode(uvec2(bits_at(CODES, at, BITS)), at).x; }

// These two read from a multiple of their length.
vec4 decode_run(int at)
{
    return decode(BITS == 16 ? ELEMENT(TwoWords, CODES, at >> 2, 8) : uvec2(bits_at(CODES, at, BITS)), at);
}

mat2x4 decode_two_runs(int at)
{
#if BITS == 16
    uvec4 words = ELEMENT(FourWords, CODES, at >> 3, 16);
#elif BITS == 8
    uvec4 words = ELEMENT(TwoWords, CODES, at >> 3, 8).xxyy;
#else
    uvec4 words = uvec4(bits_at(CODES, at, BITS)) >> uvec4(0, 0, 4, 4) * BITS;
#endif
    return mat2x4(decode(words.xy, at), decode(words.zw, at));
}
