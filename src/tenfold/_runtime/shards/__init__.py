"""Running a graph a part at a time, when it reads files, passes the memory limit or goes to a cluster.

A plan is a list of passes. Each cuts the domain of some values into a grid of shards. A shard is the same graph
restricted to a box, so the ordinary planner and kernels run it.
"""
