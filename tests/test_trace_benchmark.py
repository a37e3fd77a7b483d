"""The simulation on Alibaba's trace, and the baselines that gpupin is measured against."""

import pytest

from benchmarks import trace
from benchmarks.trace.baselines import Fgd, MostAllocated, OnlyLargeJobs
from benchmarks.trace.data import NODE_LIST, POD_LISTS, Host, Job, read_hosts, read_jobs
from benchmarks.trace.extender import Gpupin
from benchmarks.trace.simulation import play, sample_hosts
from gpupin.errors import GpupinError

SMALL, LARGE = Job(4000, 1024, 1), Job(32000, 1024, 8)


def host(name, gpus, model="T4", cpu=64000):
    return Host(name, model, cpu, 2**18, gpus)


def test_it_reads_the_pods_that_ask_for_gpus(tmp_path):
    (tmp_path / "openb_pod_list_some.csv").write_text(
        "\ufeffname,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\r\n"
        "part,6000,12288,1,460,V100M32|T4|T4\r\ncpu-only,1000,1,0,0,\r\nany,8000,1,8,1000,\r\n"
    )
    assert read_jobs(tmp_path, "some") == [Job(6000, 12288, 1, ("T4", "V100M32")), Job(8000, 1, 8)]


@pytest.mark.parametrize("text", [None, "sn,gpu\na,2\n", "sn,cpu_milli,memory_mib,gpu,model\na,1"])
def test_a_missing_or_wrong_file_is_named_with_where_to_get_it(tmp_path, text):
    if text:
        (tmp_path / NODE_LIST).write_text(text)
    with pytest.raises(GpupinError, match=f"cannot read .*{NODE_LIST}.*Get it from data/csv"):
        read_hosts(tmp_path)


@pytest.mark.parametrize(
    ("hosts", "workload", "best"),
    [
        # The seven GPUs left on `whole` would be of no use to the large job.
        ([host("whole", 8), host("other", 4)], [SMALL, LARGE], "other"),
        # No CPU would be left for the second GPU of `tight`.
        ([host("tight", 2, cpu=4000), host("other", 4)], [SMALL], "other"),
        # A free T4 is of use to every job, and a free P100 to only half of them.
        ([host("t4", 2), host("other", 4, "P100")], [SMALL, Job(4000, 1, 1, ("T4",))], "other"),
    ],
)
def test_fgd_takes_the_node_whose_fragmentation_grows_least(hosts, workload, best):
    assert Fgd(hosts, workload).place(0, SMALL, hosts).name == best


def test_most_allocated_takes_the_fullest_node():
    hosts = [host("empty", 8), host("used", 8)]
    hosts[1].add(SMALL)
    assert MostAllocated(hosts, [SMALL]).place(0, SMALL, hosts).name == "used"


def test_the_ceiling_keeps_every_node_for_large_jobs():
    hosts = [host("empty", 8)]
    policy = OnlyLargeJobs(hosts, [SMALL, LARGE])
    assert [policy.place(0, job, hosts) for job in (SMALL, LARGE)] == [None, hosts[0]]


def test_where_no_choice_matters_gpupin_starts_just_the_jobs_that_the_baselines_do():
    hosts = sample_hosts([host(f"n{n}", 4) for n in range(10)], 1, one_in=2, outside_use=0.2)
    assert sum(each.outside_use for each in hosts) > 0
    (outcome,) = {play(policy, hosts, [SMALL], 1) for policy in (Gpupin, Fgd, MostAllocated)}
    assert 50 < outcome.allocated < 100


def test_the_table_has_a_row_for_each_policy(tmp_path, capsys):
    (tmp_path / NODE_LIST).write_text("sn,cpu_milli,memory_mib,gpu,model\na,9,9,8,T4\nb,9,9,2,T4")
    for name in POD_LISTS:
        rows = "cpu_milli,memory_mib,num_gpu\n1,1,1\n1,1,8"
        (tmp_path / f"openb_pod_list_{name}.csv").write_text(rows)
    (allocated,) = trace.run(1, tiny=True, folder=tmp_path).values()
    table = capsys.readouterr().out
    assert all(f"| {name} | {allocated[name]:.1f}% / " in table for name in trace.POLICIES)
    assert all(0 < percent <= 100 for percent in allocated.values())
