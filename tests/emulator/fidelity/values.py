"""The forms that compute registers from registers."""

import math

from .form import Error, Family, expand, forms

INTEGER = "{u,s}{16,32,64}"
BITS = "b{16,32,64}"
ROUNDING = "{rn,rz,rm,rp}"
WHOLE = "{rni,rzi,rmi,rpi}"
FLOAT_RELATION = "{eq,ne,lt,le,gt,ge,equ,neu,ltu,leu,gtu,geu,num,nan}"


def _with_carry(pattern, signature, before, after):
    """The last operand sets the flag, and d1 shows it."""
    *inputs, flag = (f"a{place}" for place in range(len(signature.split()) + 1))
    setting = {"add": f"add.cc.u32 d1, {flag}, 0x80000000;", "sub": f"sub.cc.u32 d1, {flag}, 0x80000000;"}[before]
    text = f"{setting} OP d0, {', '.join(inputs)}; {after}c.u32 d1, 0, 0;"
    return forms(pattern, f"T u32 = {signature} u32", text)


INTEGERS = [
    *forms(f"{{add,sub,min,max,div,rem}}.{INTEGER} mul.{{lo,hi}}.{INTEGER} {{add,sub}}.sat.s32", "T = T T"),
    *forms("{add,min,max}.{u,s}16x2 {min,max}.relu.{s32,s16x2} mul24.{lo,hi}.{u,s}32", "T = T T"),
    *forms("{neg,abs}.s{16,32,64}", "T = T"),
    *forms("mul.wide.{u,s}{16,32}", "W = T T"),
    *forms("mad.wide.{u,s}{16,32}", "W = T T W"),
    *forms(f"{{mad.lo,mad.hi,sad}}.{INTEGER} mad24.{{lo,hi}}.{{u,s}}32 {{mad,mad24}}.hi.sat.s32", "T = T T T"),
    *forms("{dp4a,dp2a.lo,dp2a.hi}.{u,s}32.{u,s}32 vabsdiff{2,4}.u32.u32.u32{,.add}", "T = T T T"),
    *_with_carry("{add.cc,addc,addc.cc}.{u,s}{32,64}", "T T", "add", "add"),
    *_with_carry("{sub.cc,subc,subc.cc}.{u,s}{32,64}", "T T", "sub", "sub"),
    *_with_carry("{addc.cc,subc.cc}.u32", "T T", "add", "sub"),
    *_with_carry("{addc.cc,subc.cc}.u32", "T T", "sub", "add"),
    *_with_carry("mad.{lo,hi}.cc.{u,s}{32,64} madc.{lo,hi}{,.cc}.{u,s}{32,64}", "T T T", "add", "add"),
]

LOGIC = [
    *forms("{and,or,xor}.{pred,b16,b32,b64}", "T = T T"),
    *forms(f"not.{{pred,b16,b32,b64}} cnot.{BITS} brev.b{{32,64}}", "T = T"),
    *forms(f"shl.{BITS} shr.{{b,u,s}}{{16,32,64}} szext.{{clamp,wrap}}.{{u,s}}32", "T = T count:u32"),
    *forms("shf.{l,r}.{clamp,wrap}.b32", "T = T T count:u32"),
    *forms("{popc,clz}.b{32,64} bfind{,.shiftamt}.{u,s}{32,64}", "u32 = T"),
    *forms("bfe.{u,s}{32,64}", "T = T count:u32 count:u32"),
    *forms("bfi.b{32,64}", "T = T T count:u32 count:u32"),
    *forms("bmsk.{clamp,wrap}.b32", "T = count:u32 count:u32"),
    *forms("fns.b32", "T = T T T", "and.b32 a1, a1, 31; rem.s32 a2, a2, 12; OP d0, a0, a1, a2;"),
    *forms("prmt.b32{,.f4e,.b4e,.rc8,.ecl,.ecr,.rc16}", "T = T T T"),
    *(
        form
        for table in (0x00, 0x01, 0x1B, 0x6A, 0x80, 0x96, 0xCA, 0xE8, 0xEA, 0xFF)
        for form in forms("lop3.b32", "T = T T T", f"OP d0, a0, a1, a2, {table};")
    ),
    *forms("mov.{pred,f32,f64} mov.{b,u,s}{16,32,64}", "T = T"),
    *forms("mov.b32", "T = b16 b16", "OP d0, {a0, a1};"),
    *forms("mov.b64", "T = b16 b16 b16 b16", "OP d0, {a0, a1, a2, a3};"),
    *forms("mov.b64", "b32 b32 = T", "OP {d0, d1}, a0;"),
    *forms("mov.b128", "b64 b64 = b64 b64", ".reg .b128 t; OP t, {a0, a1}; OP {d1, d0}, t;"),
]

COMPARISONS = [
    *forms(f"setp.{{eq,ne}}.{BITS} setp.{{eq,ne,lt,le,gt,ge}}.{INTEGER} setp.{{lo,ls,hi,hs}}.u32", "pred = T T"),
    *forms(f"setp.{FLOAT_RELATION}.{{f32,f64,f16,bf16}} setp.{{eq,lt}}.ftz.{{f32,f16}}", "pred = T T"),
    *forms("setp.{lt,neu}.{f16x2,ftz.f16x2,bf16x2,f32}", "pred pred = T T", "OP d0|d1, a0, a1;"),
    *forms("setp.gt.{and,or,xor}.{s32,f32,f16x2}", "pred pred = T T pred", "OP d0|d1, a0, a1, !a2;"),
    *forms(f"set.{FLOAT_RELATION}.{{u32.f32,f16x2.f16x2}} set.{{lo,ls,hi,hs}}.u32.u32", "R = T T"),
    *forms("set.lt.{u32,s32,f32}.{u16,s16,u32,s32,u64,s64,f64} set.eq.u32.b{16,32,64}", "R = T T"),
    *forms("set.le.{f16,u16,s16,u32,s32}.f16 set.le.{bf16,u16,s16,u32,s32}.bf16 set.le.{f16,bf16}.f32", "R = T T"),
    *forms("set.ge.{u32,s32}.{f16x2,bf16x2} set.ge.bf16x2.bf16x2 set.eq.ftz.{f32.f32,f16x2.f16x2}", "R = T T"),
    *forms("set.gt.{and,or,xor}.{f32.f32,f16x2.f16x2}", "R = T T pred"),
    *forms("selp.{b,u,s}{16,32,64} selp.f{32,64}", "T = T T pred"),
    *forms("slct.{b,u,s}{16,32,64}.s32 slct.f{32,64}.{s32,f32} slct.ftz.b32.f32", "R = R R T"),
    *forms("testp.{finite,infinite,number,notanumber,normal,subnormal}.f{32,64}", "pred = T"),
]

FLOATS = [
    *forms("{add,sub,mul}{,.rn,.rz,.rm,.rp}.{f32,ftz.f32,sat.f32,ftz.sat.f32,f64}", "T = T T"),
    *forms(f"fma.{ROUNDING}.{{f32,ftz.f32,sat.f32,f64}} mad.{ROUNDING}.{{f32,ftz.sat.f32,f64}}", "T = T T T"),
    *forms(f"div.{ROUNDING}.{{f32,ftz.f32,f64}} copysign.f{{32,64}}", "T = T T"),
    *forms(f"{{rcp,sqrt}}.{ROUNDING}.{{f32,ftz.f32,f64}} {{neg,abs}}.{{f32,ftz.f32,f64}}", "T = T"),
    *forms("{min,max}{,.ftz}{,.NaN}{,.xorsign.abs}.f32 {min,max}.f64", "T = T T"),
]

HALVES = [
    *forms("{add,sub,mul}{,.rn,.ftz,.sat}.f16{,x2} {add,sub,mul}{,.rn}.bf16{,x2}", "T = T T"),
    *forms("fma.rn{,.ftz}{,.sat,.relu}.f16{,x2} fma.rn{,.relu}.bf16{,x2}", "T = T T T"),
    *forms("{neg,abs}.{f16,ftz.f16,bf16}{,x2}", "T = T"),
    *forms("{min,max}{,.NaN}{,.xorsign.abs}.{f16,bf16}{,x2} {min,max}.ftz.f16{,x2}", "T = T T"),
]

_SINE_ERROR = Error(absolute=2**-20.5, beyond=((2 * math.pi, 2**-14.7), (100 * math.pi, math.inf)))

APPROXIMATIONS = [
    # The bounds of PTX ISA 9.1, sections 9.7.3 and 9.7.4.
    *forms("div.{approx,full}{,.ftz}.f32", "T = T T", error=Error(ulps=2)),
    *forms("ex2.approx{,.ftz}.f32", "T = T", error=Error(ulps=2)),
    *forms("rcp.approx{,.ftz}.f32", "T = T", error=Error(ulps=1)),
    *forms("sqrt.approx{,.ftz}.f32", "T = T", error=Error(relative=2**-23)),
    *forms("rsqrt.approx{,.ftz}.f32", "T = T", error=Error(relative=2**-22.9)),
    *forms("lg2.approx{,.ftz}.f32", "T = T", error=Error(relative=2**-22, absolute=2**-22)),
    *forms("{sin,cos}.approx{,.ftz}.f32", "T = T", error=_SINE_ERROR),
    *forms("tanh.approx.f32", "T = T", error=Error(relative=2**-11)),
    *forms("ex2.approx.f16{,x2}", "T = T", error=Error(relative=2**-9.9, ulps=1)),  # ulps for denormals
    *forms("ex2.approx.ftz.bf16{,x2}", "T = T", error=Error(relative=2**-7)),
    *forms("tanh.approx.f16{,x2}", "T = T", error=Error(absolute=2**-10.987)),
    *forms("tanh.approx.bf16{,x2}", "T = T", error=Error(absolute=2**-8)),
    # It states none for doubles. These allow two units of the last place that the instruction computes.
    *forms("rsqrt.approx.f64", "T = T", error=Error(ulps=2)),
    *forms("{rcp,rsqrt}.approx.ftz.f64", "T = T", error=Error(ulps=2**33)),
]

_WHOLE_TYPES = list(expand("{u,s}{8,16,32,64}"))


def _can_overflow(result, source):
    fits = int(result[1:]) > int(source[1:]) and (result[0], source[0]) != ("u", "s")
    return result != source and not fits


INTEGER_CONVERSIONS = [
    *forms("cvt.{u,s}{8,16,32,64}.{u,s}{8,16,32,64}", "R = T"),
    *(
        form
        for result in _WHOLE_TYPES
        for source in _WHOLE_TYPES
        if _can_overflow(result, source)
        for form in forms(f"cvt.sat.{result}.{source}", "R = T")
    ),
    *forms("cvt.{u,s}{8,16}.s32", "b32 = T"),
    *forms("cvt.pack.sat.{u,s}16.s32", "b32 = T T"),
    *forms("cvt.pack.sat.{u,s}{8,4}.s32.b32", "b32 = s32 s32 b32"),
    *forms(f"cvt.{ROUNDING}.{{f16,bf16,f32,f64}}.{INTEGER} cvt.rn.{{f16,f32,f64}}.{{u,s}}8", "R = T"),
    *forms("cvt.rn.{sat,ftz}.f32.s32", "R = T"),
    *forms(f"cvt.{WHOLE}.{INTEGER}.{{f16,bf16,f32,f64}} cvt.{{rni,rzi}}.{{u,s}}8.{{f16,f32,f64}}", "R = T"),
    *forms("cvt.{rni,rzi}.{u,s}8.bf16", "u16 = T", ".reg .b8 t; OP t, a0; cvt.u16.u8 d0, t;"),
    *forms("cvt.{rmi,rpi}.ftz.{s32,u64}.f32 cvt.rni.sat.{s8,u8,s32}.f32", "R = T"),
]

FLOAT_CONVERSIONS = [
    *forms(f"cvt.{ROUNDING}.{{f16,bf16}}.{{f32,f64}} cvt.{ROUNDING}{{,.ftz,.sat}}.f32.f64", "R = T"),
    *forms("cvt.{f32,f64}.{f16,bf16,f32} cvt.f64.f64 cvt.rn.{f16.bf16,bf16.f16}", "R = T"),
    *forms("cvt.{ftz,sat,ftz.sat}.{f32,f64}.f32 cvt.sat.{f64.f64,f32.f16,f16.f16} cvt.ftz.f32.{f16,bf16}", "R = T"),
    *forms("cvt.{rn,rp}.{ftz,sat}.f16.f32 cvt.rp.ftz.bf16.f32", "R = T"),
    *forms(f"cvt.{WHOLE}.{{f16.f16,bf16.bf16,f32.f32,ftz.f32.f32,f64.f64}}", "R = T"),
    *forms("cvt.{rn,rz}{.relu,.satfinite,.relu.satfinite}.{f16,bf16}.f32", "R = T"),
    *forms("cvt.{rn,rz}{,.relu}{,.satfinite}.{f16x2,bf16x2}.f32", "R = T T"),
    *forms("cvt.rna{,.satfinite}.tf32.f32 cvt.{rn,rz}{,.relu}.tf32.f32", "R = T"),
    *forms("cvt.rn.satfinite{,.relu}.{e4m3x2,e5m2x2}.f32", "R = T T"),
    *forms("cvt.rn.satfinite{,.relu}.{e4m3x2,e5m2x2}.f16x2 cvt.rn{,.relu}.f16x2.{e4m3x2,e5m2x2}", "R = T"),
]

FAMILIES = {
    "integers": Family(INTEGERS),
    "logic": Family(LOGIC),
    "comparisons": Family(COMPARISONS),
    "floats": Family(FLOATS),
    "halves": Family(HALVES),
    "approximations": Family(APPROXIMATIONS, cases=1024),
    "integer_conversions": Family(INTEGER_CONVERSIONS),
    "float_conversions": Family(FLOAT_CONVERSIONS),
}
