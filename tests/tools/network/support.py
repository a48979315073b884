LISTEN_SCRIPT = """
import socket
server = socket.create_server(("127.0.0.1", 0))
output = server.getsockname()[1]
"""
