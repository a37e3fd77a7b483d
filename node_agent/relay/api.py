"""The kubelet's device plugin and pod-resources APIs: the fields that the relay reads.

The classes are built at import, so nothing needs protoc. Fields that are left out pass through.
"""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from gpupin.errors import GpupinError

VERSION = "v1beta1"
REGISTRATION = "v1beta1.Registration"
DEVICE_PLUGIN = "v1beta1.DevicePlugin"
POD_RESOURCES = "v1.PodResourcesLister"
HEALTHY, UNHEALTHY = "Healthy", "Unhealthy"

Message = Any

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {str: _Field.TYPE_STRING, bool: _Field.TYPE_BOOL, int: _Field.TYPE_INT32}
_pool = descriptor_pool.DescriptorPool()


def _message(name: str, /, **fields: tuple[int, Any]) -> Any:
    """A message class. Each field is its number and its kind, and `[kind]` is a repeated one."""
    file = descriptor_pb2.FileDescriptorProto(name=name, syntax="proto3")
    message = file.message_type.add(name=name)
    for field_name, (number, kind) in fields.items():
        field = message.field.add(name=field_name, number=number, label=_Field.LABEL_OPTIONAL)
        if isinstance(kind, list):
            field.label, kind = _Field.LABEL_REPEATED, kind[0]
        if kind in _SCALARS:
            field.type = _SCALARS[kind]
        else:
            field.type, field.type_name = _Field.TYPE_MESSAGE, kind.DESCRIPTOR.name
            file.dependency.append(kind.DESCRIPTOR.name)
    _pool.Add(file)
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(name))


# The numbers are those of k8s.io/kubelet, in pkg/apis/deviceplugin/v1beta1/api.proto...
Options = _message(
    "Options", pre_start_required=(1, bool), get_preferred_allocation_available=(2, bool)
)
RegisterRequest = _message(
    "RegisterRequest",
    version=(1, str),
    endpoint=(2, str),
    resource_name=(3, str),
    options=(4, Options),
)
Device = _message("Device", id=(1, str), health=(2, str), topology=(3, _message("Topology")))
DeviceList = _message("DeviceList", devices=(1, [Device]))
Choice = _message("Choice", available=(1, [str]), must_include=(2, [str]), size=(3, int))
PreferenceRequest = _message("PreferenceRequest", containers=(1, [Choice]))
DeviceIds = _message("DeviceIds", ids=(1, [str]))
# Both GetPreferredAllocation's response and Allocate's request.
Allocation = _message("Allocation", containers=(1, [DeviceIds]))

# ...and in pkg/apis/podresources/v1/api.proto.
ResourceDevices = _message("ResourceDevices", resource_name=(1, str), ids=(2, [str]))
Container = _message("Container", name=(1, str), devices=(2, [ResourceDevices]))
Pod = _message("Pod", name=(1, str), namespace=(2, str), containers=(3, [Container]))
PodList = _message("PodList", pods=(1, [Pod]))
Allocatable = _message("Allocatable", devices=(1, [ResourceDevices]))


def connect(socket: Path) -> grpc.Channel:
    options = [
        ("grpc.default_authority", "localhost"),  # Go's server rejects the default, a path
        # A shared connection would keep the backoff that it earned on an earlier socket.
        ("grpc.use_local_subchannel_pool", 1),
    ]
    return grpc.insecure_channel(f"unix:{socket}", options)


def call(socket: Path, service: str, method: str, request: bytes = b"", *, timeout: float) -> bytes:
    """One call on a connection of its own, so that it reaches whoever has the socket now."""
    with connect(socket) as channel:
        send: grpc.UnaryUnaryMultiCallable[bytes, bytes]
        send = channel.unary_unary(f"/{service}/{method}")
        return send(request, timeout=timeout)


def watch_devices(channel: grpc.Channel) -> Iterator[list[Message]]:
    watch: grpc.UnaryStreamMultiCallable[bytes, bytes]
    watch = channel.unary_stream(f"/{DEVICE_PLUGIN}/ListAndWatch")
    return (list(DeviceList.FromString(answer).devices) for answer in watch(b""))


def serve(socket: Path, service: str, methods: Mapping[str, Callable[..., Any]]) -> grpc.Server:
    """Methods take and give bytes. ListAndWatch is the only one that streams."""
    handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
        name: grpc.unary_stream_rpc_method_handler(method)
        if name == "ListAndWatch"
        else grpc.unary_unary_rpc_method_handler(method)
        for name, method in methods.items()
    }
    server = grpc.server(
        ThreadPoolExecutor(max_workers=4), [grpc.method_handlers_generic_handler(service, handlers)]
    )
    try:
        server.add_insecure_port(f"unix:{socket}")
    except RuntimeError as error:
        raise GpupinError(f"cannot listen on {socket}; the relay must run as root") from error
    server.start()
    return server
