"""The front's hold on things in a worker."""

from .process import Worker
from .tenants import Tenant


class Resident:
    """Something in a worker's memory, which is freed when this is dropped."""

    __slots__ = ("__weakref__", "nbytes", "number", "tenant", "worker")

    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.number = next(worker.numbers)
        self.tenant: Tenant | None = None
        self.nbytes = 0

    def charge(self, tenant: Tenant | None, nbytes: int = 0) -> None:
        """Call once, when the worker has it. What has no tenant can be made again, and keeps no worker alive."""
        self.tenant, self.nbytes = tenant, nbytes
        self.worker.bytes_in_use += nbytes
        if tenant is not None:
            self.worker.bytes_held[tenant] += nbytes
            self.worker.things_held[tenant] += 1

    def __del__(self) -> None:
        worker, tenant = self.worker, self.tenant
        worker.bytes_in_use -= self.nbytes
        if tenant is not None:
            worker.bytes_held[tenant] -= self.nbytes
            worker.things_held[tenant] -= 1
            if not worker.things_held[tenant]:
                del worker.bytes_held[tenant], worker.things_held[tenant]
        worker.free(self.number)
