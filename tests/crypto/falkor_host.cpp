// Enough of CUDA to run Falkor's kernels on the host, one thread after another.
#include <cstring>

static struct { unsigned x, y; } threadIdx, blockIdx, blockDim, gridDim;

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __constant__ const
#define __align__(n) alignas(n)

static unsigned __byte_perm(unsigned x, unsigned y, unsigned selector) {
    unsigned long long bytes = (unsigned long long)y << 32 | x;
    unsigned result = 0;
    for (int i = 0; i < 4; i++) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
    return result;
}

template <typename T> static void atomicAdd(T* target, T value) { *target += value; }

// A block runs twice. The first time, its threads stop at the barrier. The second time, each finds
// only its own bank of shared memory intact, so a read that could conflict spoils the sum.
static bool filling;
static unsigned filled[256 * 32];

static bool barrier(unsigned* table) {
    if (filling) {
        if (threadIdx.x == blockDim.x - 1) std::memcpy(filled, table, sizeof filled);
        return true;
    }
    std::memset(table, 0xA5, sizeof filled);
    for (unsigned i = threadIdx.x % 32; i < 256 * 32; i += 32) table[i] = filled[i];
    return false;
}

#define __syncthreads() if (barrier(table)) return

#include "masking/falkor.cu"

extern "C" void launch(const char* name, unsigned columns, unsigned rows, unsigned threads, u64* a) {
    gridDim = {columns, rows};
    blockDim = {threads, 1};
    const bool expanding = !std::strcmp(name, "expand_keys");
    const bool bytewise = !std::strcmp(name, "add_streams_bytewise");
    const bool wide = bytewise || !std::strcmp(name, "add_streams_64");
    const auto add_wide = bytewise ? add_streams_bytewise : add_streams_64;
    for (blockIdx.y = 0; blockIdx.y < rows; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < columns; blockIdx.x++)
            for (int pass = expanding || bytewise; pass < 2; pass++)
                for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) {
                    filling = pass == 0;
                    if (expanding) expand_keys((u32*)a[0], (u32*)a[1], a[2], (Schedule*)a[3]);
                    else if (wide) add_wide((u32*)a[0], (Schedule*)a[1], a[2], a[3], (u64*)a[4]);
                    else add_streams_32((u32*)a[0], (Schedule*)a[1], a[2], a[3], (u32*)a[4]);
                }
}
