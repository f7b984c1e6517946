from pytest_gpuops.ptx.stored import parse_or_load

PTX = """
.version 9.0
.target sm_90
.address_size 64
.global .align 4 .u32 counter;
.func count()
{
    red.global.add.u32 [counter], 1;
    ret;
}
.visible .entry caller()
{
    call.uni count, ();
    ret;
}
"""


def test_a_stored_body_is_loaded_on_demand_and_shares_its_variables():
    parse_or_load(PTX)
    unit = parse_or_load(PTX)
    count, caller = unit.functions["count"], unit.functions["caller"]
    assert count.symbols == unit.variables
    assert len(caller.calls) == 1
    assert "body" not in vars(count)
    assert count.body[0].address.base is unit.variables[0]
    assert caller.body[0] is caller.calls[0]
    assert [step.opcode for step in caller.body] == ["call", "ret"]
