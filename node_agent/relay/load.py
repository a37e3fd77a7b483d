"""Asks the node's agent which devices NVML shows busy."""

import msgspec
import urllib3

from gpupin.errors import GpupinError

TIMEOUT_SECONDS = 3


class AgentClient:
    def __init__(self, port: int) -> None:
        self._port = port
        self._pool = urllib3.PoolManager(num_pools=1, retries=False, timeout=TIMEOUT_SECONDS)

    def busy_devices(self, ip: str | None) -> set[str]:
        if ip is None:
            raise GpupinError("outside use is not seen: no agent runs on this node")
        host = f"[{ip}]" if ":" in ip else ip
        url = f"http://{host}:{self._port}/busy"
        try:
            response = self._pool.request("GET", url)
            if response.status == 200:
                return msgspec.json.decode(response.data, type=set[str])
            cause = f"it answered {response.status}"
        except (urllib3.exceptions.HTTPError, msgspec.DecodeError) as error:
            cause = type(error).__name__
        raise GpupinError(f"outside use is not seen: cannot read the agent's {url}: {cause}")
