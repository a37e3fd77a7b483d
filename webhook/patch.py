"""The one place that builds a JSON Patch."""

from collections.abc import Iterator

from gpupin.sources.kube.client import Json


def diff(before: object, after: object, path: str = "") -> Iterator[Json]:
    if before == after:
        return
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            inner = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
            if key not in after:
                yield {"op": "remove", "path": inner}
            elif key not in before:
                yield {"op": "add", "path": inner, "value": after[key]}
            else:
                yield from diff(before[key], after[key], inner)
    elif isinstance(before, list) and isinstance(after, list) and len(before) <= len(after):
        for index, item in enumerate(before):
            yield from diff(item, after[index], f"{path}/{index}")
        for item in after[len(before) :]:
            yield {"op": "add", "path": f"{path}/-", "value": item}
    else:
        yield {"op": "replace", "path": path, "value": after}
