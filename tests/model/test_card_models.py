"""Model names as people write them, against names as drivers give them.

The names are from the lists in NVIDIA's open-gpu-kernel-modules, and Google Cloud's labels.
"""

import pytest

from gpupin.model.cluster.card_models import is_hami_type, is_model, lookalikes, nearest_models

A100S = [
    *("NVIDIA A100-SXM4-40GB", "NVIDIA A100-SXM4-80GB", "NVIDIA A100 80GB PCIe"),
    *("GRID A100D-80C", "GRID A100DX-80C", "GRID A100X-40C", "GRID A100-1-5C"),
]
H100S = ["NVIDIA H100 80GB HBM3", "NVIDIA H100XM-80C", "NVIDIA H100L-94C", "NVIDIA H100 NVL"]
H200S = ["NVIDIA H200", "NVIDIA H200 NVL", "NVIDIA H200X-141C"]
RTX_4090S = ["NVIDIA GeForce RTX 4090", "NVIDIA GeForce RTX 4090 D"]
A6000S = ["NVIDIA RTX A6000", "NVIDIA RTXA6000-48Q"]
ADAS = ["NVIDIA RTX 6000 Ada Generation", "NVIDIA RTX6000-Ada-48Q"]
PROS = ["NVIDIA RTX PRO 6000 Blackwell Server Edition", "NVIDIA RTX Pro 6000 Blackwell DC-4-96Q"]
OTHERS = [
    *("NVIDIA A10", "NVIDIA A10-24Q", "NVIDIA A10G", "NVIDIA A10M", "NVIDIA A800 40GB Active"),
    *("NVIDIA L4", "NVIDIA L4-24Q", "NVIDIA L40", "NVIDIA L40S", "NVIDIA L40S-48Q", "NVIDIA L2"),
    *("NVIDIA H20", "NVIDIA H20-3e", "NVIDIA GH200 144G HBM3e", "NVIDIA B200", "NVIDIA GB200"),
    *("Tesla T4", "GRID T4-16Q", "NVIDIA T400 4GB", "NVIDIA RTX A1000", "NVIDIA RTX A400"),
    *("NVIDIA GeForce RTX 3080", "NVIDIA GeForce RTX 3080 Ti", "NVIDIA GeForce RTX 5090 D v2"),
    *("Quadro RTX 6000", "NVIDIA TITAN RTX", "NVIDIA GeForce MX570 A", "NVIDIA B300 SXM6 AC"),
]
NAMES = [*A100S, *H100S, *H200S, *RTX_4090S, *A6000S, *ADAS, *PROS, *OTHERS]


@pytest.mark.parametrize(
    ("spellings", "matches"),
    [
        (["A100", "a100", "A-100", "NVIDIA A100", "nvidia-tesla-a100"], A100S),
        (["A100 80GB", "A100 80 GB", "A100-80G", "80GiB A100", "nvidia-a100-80gb"], A100S[1:5]),
        (["A100 SXM", "A100-SXM4", "NVIDIA-A100-SXM4"], A100S[:2]),
        (["A10"], ["NVIDIA A10", "NVIDIA A10-24Q"]),
        (["A10G"], ["NVIDIA A10G"]),
        (["H100"], H100S),
        (["nvidia-h100-80gb", "nvidia-h100-mega-80gb"], H100S[:2]),
        (["H200", "nvidia-h200-141gb"], H200S),
        (["H20"], ["NVIDIA H20", "NVIDIA H20-3e"]),
        (["B200", "nvidia-b200"], ["NVIDIA B200"]),
        (["L4", "nvidia-l4"], ["NVIDIA L4", "NVIDIA L4-24Q"]),
        (["L40"], ["NVIDIA L40"]),
        (["L40S", "L40 S"], ["NVIDIA L40S", "NVIDIA L40S-48Q"]),
        (["T4", "Tesla T4", "NVIDIA T4", "nvidia-tesla-t4"], ["Tesla T4", "GRID T4-16Q"]),
        (["Tesla"], ["Tesla T4"]),
        (["RTX 4090", "RTX4090", "4090"], RTX_4090S),
        (["RTX 4090D", "RTX 4090 D", "rtx4090d", "4090-D"], RTX_4090S[1:]),
        (["3080Ti", "RTX 3080 Ti"], ["NVIDIA GeForce RTX 3080 Ti"]),
        (["A6000", "RTX A6000", "RTXA6000"], A6000S),
        (["RTX 6000 Ada", "RTX6000-Ada"], ADAS),
        (["RTX PRO 6000", "nvidia-rtx-pro-6000", "nvidia-rtx-pro-6000-vws"], PROS),
    ],
    ids=lambda value: value[0],
)
def test_each_spelling_matches_just_its_cards(spellings, matches):
    for spelling in spellings:
        assert [name for name in NAMES if is_model(spelling, name)] == matches, spelling


@pytest.mark.parametrize("name", NAMES)
def test_a_name_less_its_lookalikes_selects_that_card_alone(name):
    excluded = lookalikes(name, NAMES)
    for spelling in (name, name.replace(" ", "-")):  # the second is its node's product label
        selected = [each for each in NAMES if is_model(spelling, each)]
        assert [e for e in selected if not any(is_model(x, e) for x in excluded)] == [name]


@pytest.mark.parametrize(
    ("wanted", "model", "matches"),
    [
        ("NVIDIA-Tesla T4", "Tesla T4", True),
        ("NVIDIA-NVIDIA A40", "NVIDIA A40", True),
        ("NVIDIA A40", "NVIDIA A40", True),
        ("a10", "NVIDIA A100-SXM4-40GB", True),
        ("Tesla-T4", "Tesla T4", False),
    ],
)
def test_hamis_types_are_parts_of_hamis_own_spelling(wanted, model, matches):
    assert is_hami_type(wanted, model) is matches


def test_the_nearest_names_come_first():
    assert nearest_models("GeForce 4091", NAMES, 2) == RTX_4090S
