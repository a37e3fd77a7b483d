"""The kubelet's device plugin and pod-resources APIs, as far as the stand-ins use them.

They are declared apart from the relay's, so that a mistake in one is not repeated in the other.
"""

from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Field = descriptor_pb2.FieldDescriptorProto
SCALARS = {"string": Field.TYPE_STRING, "bool": Field.TYPE_BOOL, "int": Field.TYPE_INT64}

# Fields are numbered from 1, in this order. `[]` marks a repeated one.
MESSAGES = {
    "Empty": {},
    "Options": {"pre_start_required": "bool", "get_preferred_allocation_available": "bool"},
    "RegisterRequest": {
        "version": "string",
        "endpoint": "string",
        "resource_name": "string",
        "options": "Options",
    },
    "NumaNode": {"id": "int"},
    "Topology": {"nodes": "[]NumaNode"},
    "Device": {"id": "string", "health": "string", "topology": "Topology"},
    "Devices": {"devices": "[]Device"},
    "Choice": {"available": "[]string", "must_include": "[]string", "size": "int"},
    "Choices": {"containers": "[]Choice"},
    "Ids": {"ids": "[]string"},
    "IdsByContainer": {"containers": "[]Ids"},
    "Variable": {"key": "string", "value": "string"},  # on the wire, an entry of a map
    "CdiDevice": {"name": "string"},
    "Allocation": {
        "envs": "[]Variable",
        "mounts": "[]Empty",
        "devices": "[]Empty",
        "annotations": "[]Variable",
        "cdi_devices": "[]CdiDevice",
    },
    "Allocations": {"containers": "[]Allocation"},
    "ResourceDevices": {"resource_name": "string", "ids": "[]string"},
    "ContainerResources": {"name": "string", "devices": "[]ResourceDevices"},
    "PodResources": {"name": "string", "namespace": "string", "containers": "[]ContainerResources"},
    "PodResourcesList": {"pods": "[]PodResources"},
    "Allocatable": {"devices": "[]ResourceDevices"},
}


def _message_classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="plugin.proto", syntax="proto3")
    for name, fields in MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field_name, kind) in enumerate(fields.items(), start=1):
            label = Field.LABEL_REPEATED if kind.startswith("[]") else Field.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=number, label=label)
            kind = kind.removeprefix("[]")
            if kind in SCALARS:
                field.type = SCALARS[kind]
            else:
                field.type, field.type_name = Field.TYPE_MESSAGE, f".{kind}"
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


CLASSES = _message_classes()


def encode(message: str, /, **fields: object) -> bytes:
    return bytes(CLASSES[message](**fields).SerializeToString())


def call(socket: Path, method: str, request: bytes, timeout: float) -> bytes:
    """On a new connection. It waits for the socket to be served."""
    options = [("grpc.default_authority", "localhost"), ("grpc.use_local_subchannel_pool", 1)]
    with grpc.insecure_channel(f"unix://{socket}", options) as channel:
        send: Any = channel.unary_unary(method)
        return bytes(send(request, timeout=timeout, wait_for_ready=True))


def decode(message: str, data: bytes) -> Any:
    return CLASSES[message].FromString(data)
