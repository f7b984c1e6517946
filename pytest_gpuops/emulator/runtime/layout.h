// The constants and records that the runtime, the translated kernels and Python share.
// layout.py reads this file, so keep to one declaration a line, in the forms used here.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

// A global address is (slot << SLOT_SHIFT) + SLOT_MIDDLE + offset, so no overrun reaches another allocation.
constexpr u64 SLOT_SHIFT = 40;
constexpr u64 SLOT_MIDDLE = 1ull << 39;
constexpr u64 SLOTS = 1ull << 18;
constexpr u64 SHARED_SLOT = 1;
constexpr u64 FUNCTION_SLOT = 2;

// A shared address is (array << WINDOW_SHIFT) + WINDOW_MIDDLE + offset, which fits 32 bits.
constexpr u64 WINDOW_SHIFT = 24;
constexpr u64 WINDOW_MIDDLE = 1ull << 23;
constexpr u64 MAX_SHARED_ARRAYS = 255;

// A local address carries its array's bounds: LOCAL_MARK, start, end, then WINDOW_MIDDLE + offset.
constexpr u64 LOCAL_MARK = 1ull << 62;
constexpr u64 LOCAL_START_SHIFT = 43;
constexpr u64 LOCAL_END_SHIFT = 24;
constexpr u64 LOCAL_LIMIT = 1ull << 19;

// Every byte of memory and of a register has a shadow byte, 0 if it is defined. Each of the low bits
// stands for some origins of garbage in this launch, so shadows combine by OR. With INHERITED set, the
// low bits number an origin from an earlier launch instead, and 0 there means never written.
constexpr u64 ORIGIN_BITS = 6;
constexpr u64 UNSET_VARIABLE = 1ull << 6;
constexpr u64 INHERITED = 1ull << 7;
constexpr u64 MAX_ORIGINS = 48;
constexpr u64 IN_FLIGHT = 1;  // in shared memory, the origin of bytes that an asynchronous copy has yet to write

// An access is (site << SITE_SHIFT) + flags; a load with none is not checked for races.
// Its stamp adds the thread and, on top, the logical time.
constexpr u64 READS = 1;
constexpr u64 WRITES = 2;
constexpr u64 STRONG = 4;        // atomic, or part of a hand-made signal
constexpr u64 BLOCK_SCOPED = 8;  // strong within its block only
constexpr u64 REPEATED = 16;     // wrote the value that another thread had just written
constexpr u64 NON_COHERENT = 16; // of a read: through the cache for data that the launch never writes
constexpr u64 SITE_SHIFT = 5;
constexpr u64 THREAD_SHIFT = 18;
constexpr u64 TICK = 1ull << 28;

// In `Thread.load_mode`, for the length of one load or atomic.
constexpr u64 RELAXED = 1;   // it may see a signal, but acquires nothing
constexpr u64 UNCACHED = 2;  // it goes past the multiprocessor's own cache

constexpr u64 HOLLOW_PERIOD = 256;
constexpr u64 LAUNCH_HEAD_BYTES = 152;  // of a `Launch`, up to `now`: the part that is fixed while it runs

constexpr u64 MASKED_OFF = 32;  // in place of an absent lane: the origin is a masked load with no `other`
constexpr u64 MAX_VIEW_RANK = 8;
constexpr u64 MAX_RACY_READS = 8;
constexpr u64 MAX_ACCESS_BYTES = 32;
constexpr u64 MAX_EXCHANGE_WORDS = 32;
constexpr u64 MAX_COPIES = 1ull << 22;  // in flight, in one block
constexpr u64 MAX_LINKS = 1ull << 24;
constexpr u64 PROOFS = 61;
constexpr u64 BARRIERS = 16;
constexpr u64 MAX_TURNS_OF_A_THREAD = 1ull << 29;

// Why a translated function gave control back.
enum Pause {
    RETURNED,
    EXITED,
    OUT_OF_FUEL,
    GIVING_WAY,
    AT_WARP_OPERATION,
    AT_BARRIER,
    AT_PRINT,
    POLLING,
    NOT_RUN,  // only in the scheduler
};

// What the scheduler works out once for a warp. After EXCHANGE each lane reads the board itself.
enum WarpOperation {
    EXCHANGE,
    SYNC_WARP,
    CONVERGE,
    BALLOT,
    MATCH,
    REDUCE_ADD,
    REDUCE_MIN,
    REDUCE_MAX,
    REDUCE_AND,
    REDUCE_OR,
    REDUCE_XOR,
    // The rest need all 32 lanes.
    ORDERED_EXCHANGE,
    MULTIPLY,
    WARPGROUP_MULTIPLY,
};

enum ElementFormat {
    S8,
    U8,
    E4M3,
    E5M2,
    F16,
    BF16,
    TF32,
    F32,
    S32,
};

// Whom a fence orders accesses for.
enum Scope {
    BLOCK_SCOPE,
    DEVICE_SCOPE,
    CLUSTER_SCOPE,
};

enum BarrierFlag {
    SAME_INSTRUCTION = 1,
    ARRIVE_ONLY = 2,
    COUNTS_VOTES = 4,
};

enum FaultKind {
    NO_FAULT,
    OUT_OF_BOUNDS,
    MISALIGNED,
    READ_ONLY,
    WRONG_SPACE,
    RACE,
    STALE_READ,
    NOT_ACQUIRED,
    WRAPPED_ADDRESS,
    WRAPPED_VALUE,
    ROUNDED_INDEX,
    UNDEFINED_BRANCH,
    UNDEFINED_ADDRESS,
    UNDEFINED_OPERAND,
    DIFFERENT_BARRIERS,
    SKIPPED_BARRIER,
    SKIPPED_WARP_OPERATION,
    BAD_BARRIER,
    NOT_IN_MASK,
    PARTIAL_WARP,
    OVERSIZED_COPY,
    DEADLOCK,
    ENDLESS_LOOP,
    TOO_MANY_TURNS,
    TRAP,
    NOT_COOPERATIVE,
    FAILED_ASSERT,
    BAD_CALL,
    STACK_OVERFLOW,
    HOPPER_FAULT,
    STORES_RACY_VALUE,
    OUT_OF_MEMORY,
};

enum Status {
    RUNNING,
    FINISHED,
    FAULTED,
    PRINTING,
};

struct Block;
struct Launch;
struct Warp;

#include "layout_hopper.h"

// An array too large to hold. It is cut into bands of 2^band_shift bytes, and each band reads as its own
// HOLLOW_PERIOD bytes of `pattern`, repeated. A store is dropped, and from then on every load gives garbage.
struct Hollow {
    u8* start;
    u8* pattern;
    u32 band_shift;
    u32 is_known;
};

// The elements of a tensor, as runs of bytes. views.py explains it.
struct View {
    u64 target;
    u64 run;
    u64 rank;
    u64 counts[MAX_VIEW_RANK];
    u64 strides[MAX_VIEW_RANK];
    u64 target_strides[MAX_VIEW_RANK];
};

// One allocation, or one shared array of one block.
struct Region {
    u64 start;
    u64 size;
    u8* data;
    u8* shadow;
    u32 writable;
    u32 has_undefined;    // if 0, the shadow is all zeros
    u64 written_in;       // the number of the last launch whose stores could reach it
    // The rest lasts for one launch. A size of 0 sends every access down the slow path.
    u64 unwatched_size;   // defined, not written in this launch, so readable with no check but the bounds
    u64 whole_cells_end;  // a cell that starts below this offset is wholly inside, and has a history
    u64 first_cell;
    u64* writes;          // the history: stamps for each cell of 2^grain bytes
    u64* other_writes;
    u64* reads;
    u64* other_reads;
    u64* signals;         // null, or for each cell the time of a strong write plus the link that it left
    u64 read_at;          // the time of the latest read in the history, or 0
    u32 grain;
    u16 got_garbage;
    u16 touched;
    Region* next_touched;
    View* view;           // if set, the size is 0, and accesses go on to another region
    u64* cached_lines;    // null, or for each cache line the stamp of its first read with no acquire
    AsyncCell* async_cells;  // null, or the history of async_memory.h; then every access takes the slow path
    Hollow* hollow;       // null for ordinary memory; this outlasts a launch
};

// A step in the graph of signals.h. It stands for all that its parents do, and may publish some accesses itself.
struct Link {
    u64 time;
    u64 until;        // it publishes the accesses of `slot` before this time
    u32 block;
    u16 slot;
    u8 whole_device;  // a Scope
    u8 is_private;    // only questions about its own block need its parents
    u32 parents[2];
    u32 joined;       // the last link that was made to join it with an older one
    // The rest belongs to the search with this number.
    u32 search;
    u32 next;
    u16 wide;         // it holds for other blocks too
    u16 queued;
};

// In the search with that number, a slot's accesses before `until` are known.
struct Horizon {
    u64 until;
    u64 search;
};

// A link, made at `time`, that was found to lead to an access. `block` asked.
struct Proof {
    u64 stamp;
    u64 time;
    u32 link;
    u32 block;
};

// A walk from `root` towards older links, which goes only as far as each question needs.
struct Search {
    Horizon* horizons;
    u64 block;
    u32 root;
    u32 number;
    u32 pending;      // these two are lists of links whose parents have yet to be reached
    u32 too_old;
    Proof proofs[PROOFS];
};

// The latest strong write that a thread has seen, and the links for all that it has learnt and published.
struct Signal {
    u64 time;
    u64 address;
    u32 learnt;
    u32 published;
    u32 acquired;             // the part of `learnt` that a fence, an acquire or a barrier has made safe to read
    u64 acquired_in_block;    // when it last acquired at any scope, which is enough for its own block's writes
};

// A 32-bit register that is passed between threads.
struct Word {
    u32 value;
    u32 shadow;
};

// What a warp is to MULTIPLY. Each lane leaves it in `Thread.data`.
struct MatrixProduct {
    u8 left;                      // these three are ElementFormats
    u8 right;
    u8 sum;
    u8 row_tiles;
    u8 column_tiles;
    u8 depth_tiles;
    u8 step;                      // how many terms are added at once
    u8 saturates;
};

// An asynchronous copy that has not landed.
struct Copy {
    u8 data[16];
    u8 shadow[16];
    u64 address;
    u32 size;
    u32 access;
    u32 group;
    u32 next;                     // a place in `Block.copies`, or 0
};

struct Thread {
    u8 data[MAX_ACCESS_BYTES];    // the bytes to store, or the arguments for Python
    u8 shadow[MAX_ACCESS_BYTES];  // the shadow to store, or the one just loaded
    Launch* launch;
    Block* block;
    Warp* warp;
    u64 identity;                 // index << THREAD_SHIFT
    u8* frames;                   // where to resume, and registers, for each active call
    i64 fuel;                     // turns of loops left before the next thread runs
    u64 passed;                   // the meeting points that it has left behind since it last met anybody
    u32 turns;
    u32 gave_way;
    u32 tid[3];
    u32 index;
    // What it waits for.
    u32 instruction;              // equal for the threads that must meet
    u32 operation;                // a WarpOperation, or BarrierFlags
    u32 members;                  // a mask of lanes, or a count of threads
    u32 detail;                   // a count of words, or the barrier's number
    u32 site;
    u32 group;                    // the lanes that met
    u64 meeting_point;            // one bit that stands for the instruction
    // The fields above are used most, and fill three cache lines.
    Word result;
    u8* locals;                   // local memory, followed by its shadow
    u32 passed_site;
    u32 caller_site;              // the user's line, while a header's function runs
    Signal signal;
    u64 fenced;
    u32 load_mode;
    u32 released;                 // the link of its last release, which only writes to that address pass on
    u64 released_address;
    u32 passed_on;                // the link that an atomic found in its cell
    u64 polled_address;
    u64 polled_value;
    u32 first_copy;               // its queue, in `Block.copies`
    u32 last_copy;
    u32 padding_shadow;           // of the zeros that its next copy pads with
    u32 copy_groups;              // how many it has committed
    HopperThread hopper;
};

struct Warp {
    Thread* threads;
    u32 lanes;
    u32 live;
    u32 ready;
    u32 waiting;                  // at warp operations
    u32 alike;                    // some of those, which are known to wait for the same thing
    u64 synced;                   // when all its lanes last met at __syncwarp
    u64 partly_synced;            // when some did; `known` is valid only if this is set
    u64 known[1024];              // [32 * a + b]: lane a is ordered after lane b's accesses before this time
    Word offered[1024];           // [32 * word + lane], for the operation that the lane waits at
    Word board[1024];             // likewise, for the operation that has just completed
};

struct Barrier {
    Thread* first;
    u32 expected;                 // threads, or 0 for the whole block
    u32 arrived;                  // in whole warps, as the hardware counts
    u32 counted;                  // the mask of warps that are in `arrived` and wait
    u32 voters;
    Word votes;
    Signal signal;
    u32 waiting[32];
};

// Finds a repeating state, by Brent's method.
struct CycleSearch {
    u64 version;
    u64 state;
    u64 samples;
    u64 period;
    u64 sampled_at;
    u64 found;
};

struct Block {
    u64 synced;                   // when it started, or last met at a barrier
    u64 running_since;
    u64 started;
    Region* shared;
    u64 shared_count;
    u64 index;
    u64 number;                   // how many blocks started before it
    u32 ctaid[3];
    u32 live_warps;
    u32 next_turn;
    u32 active_barriers;
    u32 polled;                   // it has read something that another block may signal through
    u32 has_signals;
    u32 spun;                     // in this round, a thread read the same signal twice
    u32 favoured;                 // in this round, a thread has been given extra fuel
    u32 gave_way;                 // a thread waits, in mid-update, for others to overtake it
    u32 loop_site;
    Thread* looping;              // a thread that has run out of fuel, at that site
    Thread* threads;
    Warp* warps;
    u8* shared_data;
    u8* shared_shadow;
    u8* stacks;
    Copy* copies;
    u32 copy_count;
    u32 copy_capacity;
    u32 spare_copy;
    u64 passed;                   // of its exited threads
    Block* next;                  // in the ring of resident blocks
    Block* previous;
    CycleSearch cycle;
    Barrier barriers[BARRIERS];
    u32 rank;                     // in its cluster, which is the block alone unless the launch says otherwise
    Cluster* cluster;             // the `own_cluster` of the block of rank 0
    Cluster own_cluster;
    HopperBlock hopper;
};

struct Fault {
    u32 kind;
    u32 access;
    u64 block;
    u32 thread;
    u32 size;
    u64 address;
    u64 detail;
    u64 other_block;
    u32 other_thread;
    u32 other_access;
    Thread* culprit;
};

// A read that gave garbage. A size of 0 means a shuffle from the absent lane `address`.
struct Origin {
    u32 site;
    u32 inherited;
    u64 array;
    u64 address;
    u64 block;
    u32 thread;
    u32 size;
};

struct SharedArray {
    u32 offset;
    u32 size;
};

// From `since` until the next turn, this block ran.
struct Turn {
    u64 since;
    u64 block;
};

// What is fixed about a translated kernel.
struct Kernel {
    u8* entry;
    u8* constants;                // see `publish_constants`
    u64* variables;               // the addresses of the module's variables
    SharedArray* shared_arrays;   // the last is the dynamic one
    u32* steering_offsets;        // in the kernel's frame, of the registers that decide branches
    u32 parameter_words;          // of 8 bytes
    u32 shared_count;
    u32 defined_shared_bytes;     // at the start of shared memory
    u32 steering_count;
    u32 own_frame_bytes;
    u32 frame_bytes;
    u32 local_bytes;
    u32 steered_by_memory;
    u32 stores_anywhere;
    u32 has_lines;                // its PTX names source files
};

struct Chunk {
    Chunk* next;
    u64 size;
};

// What outlives a launch.
struct Machine {
    Region* regions;
    u64 now;
    Chunk* spare_chunks;
    u64 spare_bytes;
};

// The faults that a suppression lets pass at one site.
enum ExcusedKinds {
    LETS_OUT_OF_BOUNDS = 1,
    LETS_RACE = 2,
    LETS_UNINITIALISED = 4,
    LETS_BARRIER = 8,
};

struct Excuse {
    u8 kinds;
    u8 used;
};

struct Launch {
    // Set by Python.
    Machine* machine;
    Kernel* kernel;
    u64 number;
    u8* parameters;
    u64 parameter_address;
    u32 nctaid[3];
    u32 ntid[3];
    u32 dynamic_shared;
    u32 threads_per_block;
    u32 cluster[3];               // in blocks; zeros mean that the launch has no clusters
    u32 is_cooperative;
    u32 block_window;             // see order.h
    u32 thread_order;             // threads run in the order of `index ^ thread_order`: 0 ascending, 1023 descending
    Excuse* excuses;              // null, or one for each site
    u32 is_strict;                // a read with no acquire is a fault, even where no stale cache could serve it
    u64 largest_index;            // in a probe, no index into any of the arrays is larger
    u32 runs_programs;            // the rules of programs.h hold
    u32 ignores_racy_reads;       // within a program
    // Kept by the runtime. A probe sets `blocks` and the two counts after it, to run a single block.
    u32 round_turns;
    u32 cluster_size;
    Region* regions;
    u64 started;
    u64 now;
    u64 changed;                  // nonzero if shared or global memory has changed since the last round
    u64 version;                  // grows whenever something happens that could end a wait
    u64 version_work;
    u64 work;
    u64 clock;
    u64 blocks;
    u64 blocks_started;
    u64 blocks_finished;
    u64 blocks_cycling;
    Block* running;
    Block* spare_blocks;          // a list, by `next`
    Thread* printing;
    Region* touched;
    Chunk* chunks;
    Link* links;
    u32 link_count;
    u32 link_capacity;
    u64 last_global_link;
    Search search;
    Turn* turns;
    u64 turn_count;
    u64 turn_capacity;
    u32 got_garbage;
    u32 origin_count;
    Fault fault;
    Fault not_acquired;           // the first read with no acquire that was let pass
    Fault racy_reads[MAX_RACY_READS];
    u32 racy_count;
    u32 read_was_racy;
    Fault postponed;
    u64 postponed_until;          // in units of `work`
    u8 nowhere[MAX_ACCESS_BYTES]; // what a faulty load reads
    Origin origins[MAX_ORIGINS];
    HopperLaunch hopper;
};
