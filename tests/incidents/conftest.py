import pytest

from autoops.codec import decode, encode
from autoops.incidents import alert_delivery
from autoops.incidents.delivery_process import DeliveryRequest, send_next_message


@pytest.fixture
def in_process_delivery(monkeypatch):
    """Deliver alerts in the test's process, to avoid starting a process for each message."""
    monkeypatch.setattr(
        alert_delivery,
        "_run_module",
        lambda _, stdin: encode(send_next_message(decode(stdin, DeliveryRequest))),
    )
