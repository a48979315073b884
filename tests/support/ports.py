import socket


def find_free_port():
    """Return a TCP port that is currently unused on 127.0.0.1."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
