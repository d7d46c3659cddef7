"""The default method: each effect's parents are those under which it has the minimum description length.

The principle (MDL) is due to Rissanen (1978). Lengths are in nats. Sets of factors are Boolean masks over all
the causes, and `edge_cost` is the prior log-odds against an edge.

`method` searches the parent sets. `description` splits an effect into parts, with the help of `point_masses`.
A continuous part is coded by `regression`, which rests on `basis`, `pool` and `growth`. A categorical part is
coded by `labels`, which takes the shortest of `tree`, `table` and `softmax`.
"""
