"""Serve fakeredis over TCP, for a machine with no Redis: fake_server.py PORT"""

import sys

from fakeredis import TcpFakeServer

with TcpFakeServer(("127.0.0.1", int(sys.argv[1]))) as server:
    print("Ready to accept connections", flush=True)
    server.serve_forever()
