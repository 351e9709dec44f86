"""One line a record, as text or as JSON, whatever the message holds."""

import datetime
import json
import logging
import signal


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        # A message may quote a caller, who must not be able to forge a line or drive a terminal.
        message = "".join(each if each.isprintable() else repr(each)[1:-1] for each in record.message)
        return f"{self.formatTime(record)} {record.levelname} {message}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.datetime.fromtimestamp(record.created, datetime.UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "process": record.process,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def set_up_logging(as_json: bool) -> None:
    # Workers and private servers are background jobs, which a terminal may otherwise stop when they log.
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if as_json else _Text())
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
