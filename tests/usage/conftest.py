import pytest

from gpupin.settings import PrometheusSettings
from gpupin.sources.prometheus.dcgm import Dcgm
from tests.usage.history import known_history, prometheus_scraping


@pytest.fixture(scope="package")
def prometheus_url(tmp_path_factory):
    page = known_history().page()
    with prometheus_scraping(lambda: page, tmp_path_factory.mktemp("prometheus")) as url:
        page = ""
        yield url


@pytest.fixture
def dcgm_of(prometheus_url):
    def connect(cluster):
        selector = f'cluster=~"{cluster}"'
        settings = PrometheusSettings(prometheus_selector=selector, prometheus_timeout_seconds=60)
        return Dcgm(prometheus_url, settings)

    return connect
