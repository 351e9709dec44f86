"""Stands in for the few Foundation classes that the runtime meets."""

from pathlib import Path
from types import SimpleNamespace

from _bridge import MACOS, NSObject


class NSData(NSObject):
    @classmethod
    def dataWithBytes_length_(cls, data, length):
        if memoryview(data).nbytes < length:
            raise ValueError(f"the buffer is shorter than {length} bytes")
        return cls(bytes=bytes(data)[:length])


class NSError(NSObject):
    def code(self):
        return self._code

    def domain(self):
        return "MTLCommandBufferErrorDomain"

    def localizedDescription(self):
        return self._text


class NSProcessInfo(NSObject):
    @classmethod
    def processInfo(cls):
        return cls()

    def operatingSystemVersion(self):
        return SimpleNamespace(majorVersion=MACOS[0], minorVersion=MACOS[1], patchVersion=MACOS[2])


class NSURL(NSObject):
    @classmethod
    def fileURLWithPath_(cls, path):
        return cls(path=Path(path))
