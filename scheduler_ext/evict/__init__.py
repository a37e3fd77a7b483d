"""Preemption: whom to evict for a waiting pod, and carrying that out.

`search` finds the cheapest of the `options` for making room. kube-scheduler's own victims are one
of them. It looks at the nodes that `candidates` names, and asks `checks` what the ledger lacks.
`plans` has the rules for what has been decided: how long it holds, and what follows a failure.
`preemptor` runs all that as the leader, going by each pod's `attempts`, and `record` tells of it.
`evictions` has the calls that end a pod, and `notices` warns the pods that are on reserved
devices, or that `reclaimer` has found to be past their namespace's limits.
"""
