"""The image's health check. It exits with status 0 if the server in this container is ready."""

import http.client
import os
import ssl
import sys

port = int(os.environ.get("OFFRUN_HTTP_PORT", 8000))
if os.environ.get("OFFRUN_TLS_CERT"):
    # The certificate is not for this address, and the request carries nothing secret.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if certificate := os.environ.get("OFFRUN_TLS_CLIENT_CERT"):
        context.load_cert_chain(certificate, os.environ.get("OFFRUN_TLS_CLIENT_KEY"))
    connection = http.client.HTTPSConnection("127.0.0.1", port, context=context)
else:
    connection = http.client.HTTPConnection("127.0.0.1", port)

try:
    connection.request("GET", "/v2/health/ready")
    sys.exit(0 if connection.getresponse().status == 200 else "the server is not ready")
except OSError as error:
    sys.exit(f"the server does not answer on port {port}: {error}")
