"""Errors that are shown to a person as they are, without a traceback."""


class GpupinError(Exception):
    """Its message names the cause and the way out."""


class ApiError(GpupinError):
    """The Kubernetes API refused a call (`status` is the HTTP code) or never answered (0)."""

    def __init__(self, status: int, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after  # the seconds that the server asked us to wait

    @property
    def forbidden_or_absent(self) -> bool:
        """To someone without the right, what does not exist answers 403 too."""
        return self.status in (403, 404)

    @property
    def outcome_unknown(self) -> bool:
        """Whether a write that failed this way may still have happened."""
        return self.status == 0 or self.status >= 500


class PrometheusError(GpupinError):
    """Prometheus gave no usable answer."""
