"""The kube-scheduler extender: filter, score, preempt, bind and wake-up."""
