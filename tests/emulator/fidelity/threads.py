"""The forms that involve memory or other threads. `own` and `slot` are a thread's 128 bytes of `area` and `tile`."""

from .form import Family, expand, forms, vector

_HALF_WARP = ".reg .b32 mask; .reg .pred low; setp.lt.u32 low, lane, 16; selp.b32 mask, 0xffff, 0xffff0000, low;"

WARPS = [
    *forms("shfl.sync.{up,down,bfly,idx}.b32", "T pred = T count:u32 b32", "OP d0|d1, a0, a1, a2, -1;"),
    *(
        form
        for mode, control in (("up", 0x1000), ("down", 0x101F), ("bfly", 0x101F), ("idx", 0x181F))
        for form in forms(f"shfl.sync.{mode}.b32", "T = T", f"{_HALF_WARP} OP d0, a0, 5, {control}, mask;")
    ),
    *forms("vote.sync.{all,any,uni}.pred vote.sync.ballot.b32", "T = pred", "OP d0, !a0, -1;"),
    *forms("vote.sync.{all,any,uni}.pred vote.sync.ballot.b32", "T = uniform:pred", _HALF_WARP + " OP d0, a0, mask;"),
    *forms("match.any.sync.b{32,64}", "b32 = few:T", "OP d0, a0, -1;"),
    *forms("match.all.sync.b{32,64}", "b32 pred = few:T", "OP d0|d1, a0, -1;"),
    *forms("match.all.sync.b{32,64}", "b32 pred = uniform:T", _HALF_WARP + " OP d0|d1, a0, mask;"),
    *forms("redux.sync.{add,min,max}.{u,s}32 redux.sync.{and,or,xor}.b32", "T = T", "OP d0, a0, -1;"),
    *forms("redux.sync.{add,min}.s32", "T = T", _HALF_WARP + " OP d0, a0, mask;"),
    *forms("activemask.b32", "T =", "bar.warp.sync -1; OP d0;"),
    *forms("elect.sync", "b32 pred =", "OP d0|d1, -1;"),
    *forms("{bar,barrier,bar.cta}.red.popc.u32 barrier.red.popc.aligned.u32", "T = pred", "OP d0, 0, a0;"),
    *forms("{bar,barrier}.red.{and,or}.pred", "T = uniform:pred", "OP d0, 1, 32, !a0;"),
    *forms("{bar,barrier}.{sync,arrive} barrier.cta.sync.aligned", "b32 = b32", "OP 2, 32; mov.b32 d0, a0;"),
    *(
        form
        for name in expand("laneid lanemask_{eq,lt,le,gt,ge} {tid,ntid,ctaid,nctaid}.{x,z} dynamic_smem_size")
        for form in forms("mov.u32", "T =", f"OP d0, %{name};")
    ),
]


def _atomics(pattern, space):
    address = {"global": "own", "shared": "slot", "": "generic"}[space]
    dotted = f".{space}" if space else ""
    made = []
    for name in expand(pattern):
        opcode, rest = name.split(".", 1)
        bits = 16 if name.endswith(("f16", "b16")) else 64 if name.endswith("64") else 32
        kinds, sources = ("few:T few:T T", "a1, a2") if "cas" in name else ("T T", "a1")
        update = f"OP d0, [{address}], {sources};" if opcode == "atom" else f"OP [{address}], a1; mov.b{bits} d0, 0;"
        text = f"st{dotted}.b{bits} [{address}], a0; {update} ld{dotted}.b{bits} d1, [{address}];"
        made += forms(f"{opcode}{dotted}.{rest}", f"T T = {kinds}", text)
    return made


def _vector_atomics(pattern, count):
    words, old, new = (vector(letter, count, first) for letter, first in (("a", 0), ("d", 0), ("d", count)))
    move = f"global.v{count}.b32"
    text = f"st.{move} [own], {words}; OP {old}, [own], {vector('a', count, count)}; ld.{move} {new}, [own];"
    return forms(pattern, "T " * 2 * count + "=" + " T" * 2 * count, text)


_UPDATES = (
    "{0}.add.{{u32,s32,u64,f32,f64}} {0}.add.noftz.{{f16,bf16}}{{,x2}} {0}.{{min,max}}.{{u,s}}{{32,64}} "
    "{0}.{{inc,dec}}.u32 {0}.{{and,or,xor}}.b{{32,64}}"
)
_WIDE = ".reg .b128 x, y; mov.b128 x, {a0, a1}; mov.b128 y, {a2, a3}; st.global.v2.b64 [own], {a0, a3};"
_WIDE_RESULTS = "mov.b128 {d0, d1}, x; ld.global.v2.b64 {d2, d3}, [own];"

ATOMICS = [
    *(
        form
        for space in ("global", "shared")
        for form in _atomics(_UPDATES.format("atom") + " atom.exch.b{32,64} atom.cas.b{16,32,64}", space)
    ),
    *_atomics(_UPDATES.format("red"), "global"),
    *_atomics("atom.add.{f32,u32} red.add.f32", ""),
    *_atomics("atom.{relaxed,acquire,release,acq_rel}.{cta,cluster,gpu,sys}.add.u32", "global"),
    *_vector_atomics("atom.global.add.v2.f32 atom.global.{add,min,max}.noftz.v2.{f16x2,bf16x2}", 2),
    *_vector_atomics("atom.global.add.v4.f32", 4),
    *forms("atom.global.add.noftz.v8.f16", "T " * 8 + "=" + " T" * 8, f"OP {vector('d', 8)}, [own], {vector('a', 8)};"),
    *forms("atom.global.exch.b128", "b64 " * 4 + "=" + " few:b64" * 4, f"{_WIDE} OP x, [own], y; {_WIDE_RESULTS}"),
    *forms("atom.global.cas.b128", "b64 " * 4 + "=" + " few:b64" * 4, f"{_WIDE} OP x, [own], x, y; {_WIDE_RESULTS}"),
]

_LOAD_HINTS = (
    "ld.global.{ca,cg,cs,lu,cv,nc,L2::64B,L2::128B,L2::256B,L1::no_allocate}.b32 ldu.global.b32 "
    "ld.global.L1::evict_{normal,unchanged,first,last}.b32 ld.{weak,volatile,relaxed.gpu,acquire.sys}.global.b32"
)
_NO_VALUE = "mov.b32 d0, lane;"
_READ_SLOT = "ld.shared.v4.b32 {d0, d1, d2, d3}, [slot];"
_FOUR = "b32 b32 b32 b32"

MEMORY = [
    *forms("ld.global.{b,u,s}{8,16,32,64}", "b64 = b64", "st.global.b64 [own], a0; OP d0, [own];"),
    *forms("ld.{shared,shared::cta}.{f32,f64}", "T = b64", "st.shared.b64 [slot], a0; OP d0, [slot];"),
    *forms("st.global.{b,u,s}{8,16,32,64}", "b64 = b64", "OP [own+8], a0; ld.global.b64 d0, [own+8];"),
    *forms("ld.global.v4.{s8,u16,b32}", f"{_FOUR} =", "OP {d0, d1, d2, d3}, [own+16];"),
    *forms("st.shared.v2.{u8,b16,b32}", f"{_FOUR} = b32 b32", f"OP [slot+8], {{a0, a1}}; {_READ_SLOT}"),
    *forms("st.local.b32", "T = T", ".local .b32 cell; OP [cell], a0; ld.local.b32 d0, [cell];"),
    *forms(_LOAD_HINTS, "T = T", "OP d0, [%0];"),
    *forms(
        "createpolicy.fractional.L2::evict_{last,first,normal,unchanged}.b64",
        "b32 =",
        ".reg .b64 policy; OP policy, 1.0; ld.global.L2::cache_hint.b32 d0, [own], policy;",
    ),
    *forms("ld.const.b32", "T =", "OP d0, [constants+4];"),
    *forms("ld.{param,param::entry}.b32", "T =", "OP d0, [run_param_3];"),
    *forms("st.param::func.b32", "T = T", ".param .b32 cell; OP [cell], a0; mov.b32 d0, a0;"),
    *forms("cvta.global.u64", "b32 =", ".reg .b64 t; OP t, own; ld.b32 d0, [t];"),
    *forms(
        "st.global.{wb,cg,cs,wt}.b32 st.{volatile,relaxed.cta,release.gpu}.global.b32",
        "T = T",
        "OP [own], a0; ld.global.b32 d0, [own];",
    ),
    *forms("isspacep.{global,shared,shared::cta,local,const}", "pred pred =", "OP d0, generic; OP d1, own;"),
    *forms("cvta.to.shared.u64", "b32 =", ".reg .b64 t; OP t, generic; ld.shared.b32 d0, [t];"),
    *forms("membar.{cta,gl,sys} fence.{sc,acq_rel}.{cta,cluster,gpu,sys} fence.proxy.async", "T =", f"OP; {_NO_VALUE}"),
    *forms("fence.proxy.async.{global,shared::cta} fence.mbarrier_init.release.cluster", "T =", f"OP; {_NO_VALUE}"),
    *forms("prefetch.global.{L1,L2,L2::evict_last,L2::evict_normal} prefetchu.L1", "T =", f"OP [own]; {_NO_VALUE}"),
    *forms("nanosleep.u32", "T =", f"OP 1; {_NO_VALUE}"),
]

_COMMIT = "cp.async.commit_group;"
_INIT = ".reg .b64 state; .reg .pred done; mbarrier.init.shared.b64 [slot+64], {};"
_WAIT = "again: mbarrier.try_wait.parity.shared.b64 done, [slot+64], 0; @!done bra again;"
_ARRIVE = "mbarrier.arrive.shared.b64 state, [slot+64];"
_PROBE = "mbarrier.test_wait.parity.shared.b64 d{}, [slot+64], {};"
_PROBES = f"{_PROBE.format(0, 0)} {_ARRIVE} {_PROBE.format(1, 0)} {_ARRIVE} {_PROBE.format(2, 0)} {_PROBE.format(3, 1)}"
_PREDICATES = "pred pred pred pred ="

COPIES = [
    *(
        form
        for name, size in (("ca.shared", 4), ("ca.shared", 8), ("ca.shared::cta", 16), ("cg.shared", 16))
        for extra, kind in (("", ""), (", a0", "pred"), (", 0", ""), (", 3", ""), (f", {size - 1}", ""))
        if (extra, size) != (", 3", 4)
        for form in forms(
            f"cp.async.{name}.global",
            f"{_FOUR} = {kind}",
            f"OP [slot], [own+32], {size}{extra}; cp.async.wait_all; {_READ_SLOT}",
        )
    ),
    *forms(
        "cp.async.cg.shared.global.L2::128B",
        f"{_FOUR} =",
        f"OP [slot], [own+16], 16; {_COMMIT} OP [slot+16], [own], 16; {_COMMIT} cp.async.wait_group 1; {_READ_SLOT} "
        "cp.async.wait_group 0;",
    ),
    *forms("mbarrier.arrive{,_drop}.shared.b64", _PREDICATES, f"{_INIT.format(3)} OP state, [slot+64]; {_PROBES}"),
    *forms(
        "mbarrier.arrive{,.release.cta,.relaxed.cluster,.noComplete}.shared::cta.b64",
        _PREDICATES,
        f"{_INIT.format(3)} OP state, [slot+64], 2; {_PROBES}",
    ),
    *forms(
        "mbarrier.{test,try}_wait{,.acquire.cta}.shared.b64",
        "pred pred =",
        f"{_INIT.format(2)} {_ARRIVE} mbarrier.test_wait.shared.b64 d0, [slot+64], state; {_ARRIVE} "
        "OP d1, [slot+64], state; mbarrier.inval.shared.b64 [slot+64];",
    ),
    *forms(
        "mbarrier.pending_count.b64",
        "u32 =",
        f"{_INIT.format(9)} mbarrier.arrive.noComplete.shared.b64 state, [slot+64], 2; OP d0, state;",
    ),
    *forms(
        "mbarrier.arrive.expect_tx.shared.b64",
        "pred pred =",
        f"{_INIT.format(1)} OP state, [slot+64], 48; {_PROBE.format(0, 0)} "
        f"mbarrier.complete_tx.shared.b64 [slot+64], 48; {_PROBE.format(1, 0)}",
    ),
    *(
        form
        for name, count in (("arrive", 1), ("arrive.noinc", 2))
        for form in forms(
            f"cp.async.mbarrier.{name}.shared.b64",
            f"{_FOUR} =",
            f"{_INIT.format(count)} cp.async.cg.shared.global [slot], [own+16], 16; OP [slot+64]; {_ARRIVE} {_WAIT} "
            f"{_READ_SLOT}",
        )
    ),
    *forms(
        "cp.async.bulk.shared::{cluster,cta}.global.mbarrier::complete_tx::bytes",
        f"{_FOUR} =",
        f"{_INIT.format(1)} fence.proxy.async; OP [slot], [own+32], 32, [slot+64]; "
        f"mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [slot+64], 32; {_ARRIVE} {_WAIT} {_READ_SLOT}",
    ),
]

FAMILIES = {
    "warps": Family(WARPS, cases=1024),
    "atomics": Family(ATOMICS, uses_memory=True),
    "memory": Family(MEMORY, cases=64, uses_memory=True),
    "copies": Family(COPIES, cases=64, uses_memory=True),
}
