"""What Apprise's chat plugins post. Every request is redirected to a webhook on loopback."""

import json
import re

import pytest
from requests.adapters import HTTPAdapter

from autoops.host.notifier import Notifier
from autoops.incidents.delivery_process import DeliveryRequest, send_next_message
from autoops.model import Alert, Status
from autoops.units import Timestamp

LOG_LINE = (
    "@channel @everyone x@here <!here> <@12345> <users/all> <at>bob</at> [fix](http://x.test)"
)
CHAT_URLS = {
    "discord": f"discord://{'1' * 18}/{'a' * 64}",
    "discord-embed": f"discord://{'1' * 18}/{'a' * 64}?format=markdown",
    "mattermost": f"mmost://127.0.0.1/{'a' * 26}",
    "slack": "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ",
    "telegram": "tgram://123456789:abcdefg_hijklmnop/100",
    "teams": "workflows://127.0.0.1:443/abcdef/signature",
    "rocket-chat": "rocket://web/token@127.0.0.1",
    "matrix": "matrix://user:token@127.0.0.1?mode=slack",
    "google-chat": "gchat://workspace/key/token",
    "renamed-field": "json://127.0.0.1/?:message=text",
}


@pytest.fixture(autouse=True)
def redirect_requests(receiver, monkeypatch):
    original_send = HTTPAdapter.send

    def send_to_loopback(adapter, request, **options):
        request.url = f"http://127.0.0.1:{receiver.server_port}/"
        return original_send(adapter, request, **options | {"proxies": {}})

    monkeypatch.setattr(HTTPAdapter, "send", send_to_loopback)


def post_text(receiver, url, text):
    Notifier(url).send_message(f"title {text}", f"body {text}", Status.CRITICAL)
    return receiver.requests[-1]


@pytest.mark.parametrize("service", CHAT_URLS)
def test_send_message_neutralizes_mentions_and_links(receiver, service):
    payload = json.dumps(post_text(receiver, CHAT_URLS[service], LOG_LINE), ensure_ascii=False)
    assert "everyone" in payload
    assert not re.search(r"@(channel|everyone|here|12345)|<(!|@|users|at>)|\]\(http://x", payload)


@pytest.mark.parametrize(("service", "field"), [("discord", "content"), ("mattermost", "text")])
def test_markdown_is_escaped_once(receiver, service, field):
    content = post_text(receiver, CHAT_URLS[service], "**a** `b` postgresql@15-main")[field]
    assert content.count(r"\*\*a\*\* \`b\` postgresql@15-main") == 2


def test_generic_webhook_receives_unescaped_text(receiver):
    assert post_text(receiver, receiver.url, LOG_LINE)["message"] == f"body {LOG_LINE}"


def test_html_is_escaped(receiver):
    payload = post_text(receiver, f"{receiver.url}?format=html", "<script>")
    assert "<script>" not in payload["message"]


@pytest.mark.parametrize(
    ("service", "field", "max_length"), [("discord", "content", 2000), ("telegram", "text", 4096)]
)
def test_escaped_message_fits_service_length_limit(receiver, service, field, max_length):
    alert = Alert("a-1", Timestamp(1), Status.CRITICAL, "title", "<*> " * 2000 + "\n\nAlert a-1")
    send_next_message(DeliveryRequest(CHAT_URLS[service], [alert]))
    assert max_length / 2 < len(receiver.requests[0][field]) <= max_length
