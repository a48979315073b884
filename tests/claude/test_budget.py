"""The daily budget, shared by concurrent calls."""

from concurrent.futures import ThreadPoolExecutor

from autoops.config.claude import ClaudeConfig
from autoops.state import claude_usage
from tests.claude.stub import ErrorResponse, build_structured_output
from tests.support.instance import build_checks_config


def test_concurrent_reservations_never_exceed_the_daily_budget(instance):
    contexts = [instance.open_context() for _ in range(6)]
    settings = ClaudeConfig(budget_per_day=1.2)
    store, now = contexts[0].store, contexts[0].now().wall
    with ThreadPoolExecutor(6) as pool:
        results = pool.map(
            lambda c: claude_usage.reserve_budget(c.store, settings, "ask", now), contexts
        )
    reservations = sorted(filter(None, results), key=lambda reservation: reservation.usage.usd)
    assert [reservation.usage.usd for reservation in reservations] == [0.2, 0.5, 0.5]

    claude_usage.settle_reservation(store, reservations[0], None, "it was interrupted")
    claude_usage.settle_reservation(store, reservations[1], 0.1, "")
    total = claude_usage.get_usage_today(store, now)
    assert (total.usd, total.calls, total.failed) == (0.8, 3, 1)


def test_call_is_charged_while_it_runs_and_settled_afterwards(instance, api_stub):
    ctx, charged_usd = instance.open_context(build_checks_config()), []

    def build_reply(_):
        charged_usd.append(claude_usage.get_last_call(ctx.store).usd)
        return build_structured_output(explanation="Nothing is wrong.", evidence=[])

    api_stub.script["investigator"] = [build_reply]
    instance.run_cli("ask", "why?")
    total = claude_usage.get_usage_today(ctx.store, ctx.now().wall)
    assert (charged_usd[0], total.calls) == (0.5, 1)
    assert 0 < total.usd < 0.5


def test_rejected_login_names_the_autoops_command_and_costs_nothing(instance, api_stub):
    ctx = instance.open_context(build_checks_config())
    api_stub.script["investigator"] = [ErrorResponse(401)]
    message = instance.run_cli("ask", "why?", exit_code=1).stderr
    assert "`autoops claude key`" in message
    assert "/login" not in message
    assert claude_usage.get_last_call(ctx.store).usd == 0
