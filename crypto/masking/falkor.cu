// The sum of many AES-256-CTR streams, after section 7 of the Falkor paper.
//
// The paper gives each thread a client and reduces across threads. Here a thread owns one block of
// the result and walks through clients, so the sum stays in registers, a warp reads each round key
// as one broadcast, and only the slices of clients meet, by atomic addition.
//
// A column of the AES state is a little-endian word.

typedef unsigned int u32;
typedef unsigned long long u64;

#define BANKS 32

// The round keys of one stream, and its first counter as a number.
struct __align__(16) Schedule {
    u32 keys[60];
    u64 high, low;
};

__device__ __forceinline__ u32 swap_bytes(u32 x) { return __byte_perm(x, 0, 0x0123); }

// `round_table[x]` holds 2S, S, S, 3S for S = SubBytes(x).
__device__ __forceinline__ u32 sub_word(const u32* round_table, u32 x) {
    u32 result = 0;
    for (int i = 0; i < 32; i += 8) result |= (round_table[x >> i & 255] >> 8 & 255) << i;
    return result;
}

// One thread a stream. A seed is 8 words of key and a big-endian counter.
extern "C" __global__ void expand_keys(
    const u32* round_table, const u32* seeds, u32 streams, Schedule* schedules
) {
    const u32 stream = blockIdx.x * blockDim.x + threadIdx.x;
    if (stream >= streams) return;
    const u32* seed = seeds + 12 * stream;
    u32* keys = schedules[stream].keys;
    for (int i = 0; i < 8; i++) keys[i] = seed[i];
    for (int i = 8; i < 60; i++) {
        u32 x = keys[i - 1];
        if (i % 8 == 0) x = sub_word(round_table, x >> 8 | x << 24) ^ 1u << (i / 8 - 1);
        if (i % 8 == 4) x = sub_word(round_table, x);
        keys[i] = keys[i - 8] ^ x;
    }
    schedules[stream].high = (u64)swap_bytes(seed[8]) << 32 | swap_bytes(seed[9]);
    schedules[stream].low = (u64)swap_bytes(seed[10]) << 32 | swap_bytes(seed[11]);
}

// `bank` is this lane's copy of the table. All of it lies in one bank of shared memory, so no
// lookup conflicts with another lane's, whatever the keys are.
__device__ __forceinline__ u32 look_up(const u32* bank, u32 column, int row) {
    return bank[(column >> 8 * row & 255) * BANKS];
}

// The other three tables of a round are rotations of the first.
__device__ __forceinline__ u32 mixed(const u32* bank, u32 a, u32 b, u32 c, u32 d) {
    return look_up(bank, a, 0) ^ __byte_perm(look_up(bank, b, 1), 0, 0x2103)
        ^ __byte_perm(look_up(bank, c, 2), 0, 0x1032) ^ __byte_perm(look_up(bank, d, 3), 0, 0x0321);
}

__device__ __forceinline__ u32 unmixed(const u32* bank, u32 a, u32 b, u32 c, u32 d) {
    const u32 low = __byte_perm(look_up(bank, a, 0), look_up(bank, b, 1), 0x0051);
    const u32 high = __byte_perm(look_up(bank, c, 2), look_up(bank, d, 3), 0x0051);
    return __byte_perm(low, high, 0x5410);
}

// One block of one stream. The counter wraps modulo 2**128.
__device__ __forceinline__ void encrypt(
    const u32* bank, const Schedule* __restrict__ schedule, u64 block, u32 out[4]
) {
    const u32* key = schedule->keys;
    const u64 low = schedule->low + block, high = schedule->high + (low < block);
    u32 a = swap_bytes(high >> 32) ^ key[0], b = swap_bytes((u32)high) ^ key[1];
    u32 c = swap_bytes(low >> 32) ^ key[2], d = swap_bytes((u32)low) ^ key[3];
#pragma unroll
    for (int i = 4; i < 56; i += 4) {
        const u32 e = mixed(bank, a, b, c, d), f = mixed(bank, b, c, d, a);
        const u32 g = mixed(bank, c, d, a, b), h = mixed(bank, d, a, b, c);
        a = e ^ key[i], b = f ^ key[i + 1], c = g ^ key[i + 2], d = h ^ key[i + 3];
    }
    out[0] = unmixed(bank, a, b, c, d) ^ key[56];
    out[1] = unmixed(bank, b, c, d, a) ^ key[57];
    out[2] = unmixed(bank, c, d, a, b) ^ key[58];
    out[3] = unmixed(bank, d, a, b, c) ^ key[59];
}

// The grid's x covers the blocks of `total`, and its y shares out the streams.
template <typename Word>
__device__ __forceinline__ void add_streams(
    const u32* round_table, const Schedule* __restrict__ schedules, u32 streams, u64 blocks,
    Word* total
) {
    __shared__ u32 table[256 * BANKS];
    for (u32 i = threadIdx.x; i < 256 * BANKS; i += blockDim.x) table[i] = round_table[i / BANKS];
    __syncthreads();

    const u64 block = (u64)blockIdx.x * blockDim.x + threadIdx.x;
    if (block >= blocks) return;
    const int words = 16 / sizeof(Word);
    Word sums[words] = {};
    for (u32 stream = blockIdx.y; stream < streams; stream += gridDim.y) {
        u32 out[4];
        encrypt(table + threadIdx.x % BANKS, schedules + stream, block, out);
#pragma unroll
        for (int i = 0; i < words; i++)
            sums[i] += words == 4 ? out[i] : (Word)((u64)out[2 * i + 1] << 32 | out[2 * i]);
    }
#pragma unroll
    for (int i = 0; i < words; i++) atomicAdd(total + block * words + i, sums[i]);
}

extern "C" __global__ void add_streams_64(
    const u32* round_table, const Schedule* __restrict__ schedules, u32 streams, u64 blocks,
    u64* total
) {
    add_streams(round_table, schedules, streams, blocks, total);
}

extern "C" __global__ void add_streams_32(
    const u32* round_table, const Schedule* __restrict__ schedules, u32 streams, u64 blocks,
    u32* total
) {
    add_streams(round_table, schedules, streams, blocks, total);
}

// The baseline of the paper's Figure 7, which no round uses: AES a byte at a time, as FIPS 197
// describes it and torchcsprng runs it, with the S-box in constant memory.

typedef unsigned char u8;

struct SBox {
    u8 of[256];
};

__device__ constexpr u8 twice(u8 x) { return x << 1 ^ (x >> 7) * 0x1B; }

__device__ constexpr SBox make_sbox() {
    u8 powers[255] = {1};  // Of 3, which generates the field's units.
    for (int i = 1; i < 255; i++) powers[i] = powers[i - 1] ^ twice(powers[i - 1]);
    SBox box = {{0x63}};
    for (int i = 0; i < 255; i++) {
        u32 x = powers[(255 - i) % 255];
        x ^= x << 1 ^ x << 2 ^ x << 3 ^ x << 4;
        box.of[powers[i]] = (u8)(x ^ x >> 8 ^ 0x63);
    }
    return box;
}

__constant__ SBox sbox = make_sbox();

extern "C" __global__ void add_streams_bytewise(
    const u32*, const Schedule* __restrict__ schedules, u32 streams, u64 blocks, u64* total
) {
    const u64 block = (u64)blockIdx.x * blockDim.x + threadIdx.x;
    if (block >= blocks) return;
    u64 sums[2] = {};
    for (u32 stream = blockIdx.y; stream < streams; stream += gridDim.y) {
        const u8* key = (const u8*)schedules[stream].keys;
        const u64 low = schedules[stream].low + block;
        const u64 high = schedules[stream].high + (low < block);
        u8 state[16], moved[16];
#pragma unroll
        for (int i = 0; i < 16; i++) state[i] = (u8)((i < 8 ? high : low) >> (56 - i % 8 * 8)) ^ key[i];
        for (int round = 1; round <= 14; round++) {
#pragma unroll
            for (int i = 0; i < 16; i++) moved[i] = sbox.of[state[5 * i % 16]];  // With ShiftRows.
#pragma unroll
            for (int i = 0; i < 16; i++) {
                const u8* column = moved + i / 4 * 4;
                const u8 all = column[0] ^ column[1] ^ column[2] ^ column[3];
                const u8 mixing = round < 14 ? all ^ twice(moved[i] ^ column[(i + 1) % 4]) : 0;
                state[i] = moved[i] ^ mixing ^ key[16 * round + i];
            }
        }
#pragma unroll
        for (int i = 0; i < 16; i++) sums[i / 8] += (u64)state[i] << i % 8 * 8;
    }
    for (int i = 0; i < 2; i++) atomicAdd(total + 2 * block + i, sums[i]);
}
