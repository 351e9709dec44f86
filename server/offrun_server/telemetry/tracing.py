"""OpenTelemetry spans, one for each request, that continue the caller's trace."""

import contextlib
import functools
from collections.abc import Iterator

from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import INVALID_SPAN, Span, SpanKind, StatusCode, Tracer
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from offrun import InvalidArgument, __version__
from offrun._wire.messages import Attachment
from offrun.v1 import execution_pb2 as pb

from ..engine.engine import Engine
from ..engine.exchange import Exchange, Sink
from ..engine.leases import Lease

_PROPAGATOR = TraceContextTextMapPropagator()


@contextlib.contextmanager
def tracing(engine: Engine, endpoint: str) -> Iterator[None]:
    """The standard OTEL_* variables choose the sampler and the rest."""
    try:
        exporter = OTLPSpanExporter(endpoint, timeout=3)
    except ValueError as error:
        raise InvalidArgument(f"cannot send spans to --otlp-endpoint {endpoint!r}: {error}") from None
    resource = Resource.create({"service.name": "offrun", "service.version": __version__})
    provider = TracerProvider(resource=resource.merge(OTELResourceDetector().detect()), shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(exporter))
    engine.new_exchange = functools.partial(_Traced, provider.get_tracer("offrun"))
    try:
        yield
    finally:
        provider.shutdown()


class _Traced(Exchange):
    __slots__ = ("_span",)

    def __init__(self, tracer: Tracer, lease: Lease, request: pb.Request, attachment: Attachment, sink: Sink) -> None:
        super().__init__(lease, request, attachment, sink)
        kind = request.WhichOneof("call")
        self._span: Span = INVALID_SPAN
        if kind != "release":  # These are mostly heartbeats.
            model = request.infer.model or request.model.name or request.publish.name or request.unpublish.name
            parent = _PROPAGATOR.extract({"traceparent": request.traceparent})
            attributes = {"offrun.model": model[:220]} if model else None
            self._span = tracer.start_span(f"offrun.{kind}", parent, SpanKind.SERVER, attributes)

    def answer(self, response: pb.Response | bytes, attachment: Attachment = b"") -> None:
        if self._span.is_recording():
            parsed = pb.Response.FromString(response) if isinstance(response, bytes) else response
            if parsed.HasField("error"):
                self._span.set_attribute("error.type", parsed.error.reason)
                self._span.set_status(StatusCode.ERROR, parsed.error.message)
            elif version := parsed.execute.model_version or parsed.model.version:
                self._span.set_attribute("offrun.model.version", version)
            self._span.end()
        super().answer(response, attachment)

    def abandon(self) -> None:
        if self._span.is_recording():
            self._span.set_attribute("error.type", "CANCELLED")
            self._span.end()
        super().abandon()
