"""The request size of each cycle that Claude leads, and the response time of `autoops mcp`.

The client is real. The model is a scripted stub, so the results do not describe any model.
"""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import anyio
import mcp

from autoops.agents.cycles import CYCLE_STEPS
from benchmarks.measurement import AUTOOPS_COMMAND, ResultRow, format_results, measure_command
from tests.claude.stub import ApiStub, build_compliant_script, build_environment

MAX_SENT_KB = 77
"""A quarter of what a cycle sends when its agents get a shell and the client's default tools."""


def measure(scale: int = 1) -> list[ResultRow]:
    with tempfile.TemporaryDirectory() as temporary_directory, ApiStub() as stub:
        directory = Path(temporary_directory)
        env = build_environment(stub.url, directory / "user")
        env["AUTOOPS_HOME"] = str(directory / "home")
        subprocess.run([*AUTOOPS_COMMAND, "cycle", "monitoring"], env=env, capture_output=True)
        return [*_measure_cycles(stub, env), *anyio.run(_measure_mcp_server, env, 50 * scale)]


def _measure_cycles(stub: ApiStub, env: dict[str, str]) -> list[ResultRow]:
    rows = []
    for cycle in CYCLE_STEPS:
        stub.script, stub.requests = build_compliant_script(cycle), []
        usage = measure_command(
            [*AUTOOPS_COMMAND, "cycle", cycle, "--lead", "claude"], env=env, exit_codes=(0, 1)
        )
        agent_results = [
            r.tool_results for r in stub.requests if r.agent != "lead" and r.tool_results
        ]
        tool_call_count = sum(len(step.tools) for step in CYCLE_STEPS[cycle])
        is_complete = len(stub.get_last_request("lead").tool_results) == len(CYCLE_STEPS[cycle])
        if (
            not is_complete
            or len(agent_results) != tool_call_count
            or any(results[-1].is_error for results in agent_results)
        ):
            raise RuntimeError(f"Claude did not complete the {cycle} cycle")
        label = f"{cycle} cycle led by Claude, sent in {len(stub.requests)} requests"
        rows.append(ResultRow(label, "kB", len(stub.received_bytes) / 1000, max_value=MAX_SENT_KB))
        if cycle == "monitoring":
            rows.append(ResultRow("monitoring cycle led by Claude, CPU", "s", usage.cpu_s))
    return rows


async def _measure_mcp_server(env: dict[str, str], call_count: int) -> list[ResultRow]:
    server = mcp.StdioServerParameters(
        command=AUTOOPS_COMMAND[0], args=[*AUTOOPS_COMMAND[1:], "mcp"], env=env
    )
    started_at = time.perf_counter()
    async with mcp.stdio_client(server) as pipes, mcp.ClientSession(*pipes) as client:
        await client.initialize()
        await client.list_tools()
        startup_s, call_durations_s = time.perf_counter() - started_at, []
        for _ in range(call_count):
            started_at = time.perf_counter()
            if (await client.call_tool("list-incidents")).is_error:
                raise RuntimeError("list-incidents failed")
            call_durations_s.append(time.perf_counter() - started_at)
    return [
        ResultRow("`mcp`, from its start to the list of tools", "s", startup_s),
        ResultRow(
            "`mcp`, median call of `list-incidents`",
            "ms",
            1000 * statistics.median(call_durations_s),
        ),
    ]


if __name__ == "__main__":
    print(format_results(measure()))
