//! Groups the nodes that a backend accepts into partitions, and replaces each by a delegate call.
//!
//! A node's *stage* is the largest number of times that a path to it leaves the accepted nodes.
//! The accepted nodes of one stage are one partition. No path leaves a partition and returns, and
//! some path runs through a declined node between any stage and the next, so there could be no
//! fewer. It all takes one pass over the edges. A partition that is too large for its backend is
//! halved in the order of its nodes, so that paths lead only from the first half to the second.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap, HashSet};

use indexmap::IndexMap;

use super::{Declined, Partition, Partitioner};
use crate::graph::{Arg, Body, Graph, Node, Op, Value};
use crate::passes::{producers, written_by, written_in};

/// What one partitioner did to one method.
#[derive(Default)]
pub(crate) struct Cut {
    /// The partitions, in the order of their delegates' numbers.
    pub(crate) bodies: Vec<Body>,
    /// Why each remaining node was left, by its first result.
    pub(crate) declined: IndexMap<Value, Declined>,
}

/// Replaces what `partitioner` accepts by delegate calls, which are numbered from `first`.
pub(crate) fn cut(
    method: &str,
    graph: &mut Graph,
    partitioner: &dyn Partitioner,
    first: usize,
) -> Cut {
    let mut cutter = Cutter { method, graph, partitioner, first, cut: Cut::default() };
    let updated: Vec<Value> = graph.updates.iter().map(|&(_, next)| next).collect();
    let body = cutter.cut_body(&graph.body, &updated);
    let cut = cutter.cut;
    graph.body = body;
    cut
}

struct Cutter<'a> {
    method: &'a str,
    graph: &'a Graph,
    partitioner: &'a dyn Partitioner,
    first: usize,
    cut: Cut,
}

impl Cutter<'_> {
    /// `kept` are read after the body, as its outputs are.
    fn cut_body(&mut self, body: &Body, kept: &[Value]) -> Body {
        let operands: Vec<Vec<Value>> = body.nodes.iter().map(Node::operands).collect();
        let before = dependencies(body, &operands);
        let nodes = body.nodes.iter().zip(&operands);
        let accepted: Vec<bool> =
            nodes.map(|(node, operands)| self.offer(node, operands)).collect();
        let stages = stages(&before, &accepted);

        let mut groups: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for at in (0..body.nodes.len()).filter(|&at| accepted[at]) {
            groups.entry(stages[at]).or_default().push(at);
        }
        let mut exposed: HashSet<Value> = body.outputs.iter().chain(kept).copied().collect();
        let (producers, mut last_readers) = (producers(body), HashMap::new());
        for (at, operands) in operands.iter().enumerate() {
            let crosses = |&from: &usize| !accepted[at] || stages[from] != stages[at];
            exposed.extend(operands.iter().filter(|it| producers.get(it).is_some_and(crosses)));
            last_readers.extend(operands.iter().map(|&operand| (operand, at)));
        }

        // A partition is known by its first node, and any other node by itself.
        let mut leaders: Vec<usize> = (0..body.nodes.len()).collect();
        let mut calls = HashMap::new();
        let mut pending: Vec<&[usize]> = groups.values().map(Vec::as_slice).rev().collect();
        while let Some(members) = pending.pop() {
            let nodes = members.iter().map(|&at| body.nodes[at].clone()).collect();
            let is_output =
                |it: &Value| exposed.contains(it) || last_readers.get(it) > members.last();
            let part = self.enclose(nodes, is_output);
            if members.len() > 1 && !self.partitioner.fits(&self.partition(&part)) {
                let (first, second) = members.split_at(members.len() / 2);
                pending.extend([second, first]);
            } else if let Some(call) = self.delegate(part) {
                members.iter().for_each(|&at| leaders[at] = members[0]);
                calls.insert(members[0], call);
            }
        }
        let node = |at| calls.remove(&at).unwrap_or_else(|| self.cut_nested(&body.nodes[at]));
        let nodes = schedule(&before, &leaders).into_iter().map(node).collect();
        Body { inputs: body.inputs.clone(), nodes, outputs: body.outputs.clone() }
    }

    fn cut_nested(&mut self, node: &Node) -> Node {
        let bodies = node.bodies.iter().map(|body| self.cut_body(body, &[])).collect();
        Node { bodies, ..Node::new(node.op.clone(), node.args.clone(), node.results.clone()) }
    }

    fn offer(&mut self, node: &Node, operands: &[Value]) -> bool {
        let mut nested = node.bodies.iter().flat_map(Body::all_nodes).chain([node]);
        let is_scalar = |&value: &Value| self.graph.tensor(value).is_none();
        let verdict = if nested.any(|node| matches!(node.op, Op::Delegate(_))) {
            return false;
        } else if !overwritten(node).is_empty() {
            Err("it writes in place".into())
        } else if operands.iter().chain(&node.results).any(is_scalar) {
            Err("it reads or gives a scalar".into())
        } else {
            self.partitioner.check(self.graph, node)
        };
        verdict.map_err(|reason| self.decline(node, reason)).is_ok()
    }

    fn decline(&mut self, node: &Node, reason: Declined) {
        self.cut.declined.extend(node.results.first().map(|&result| (result, reason)));
    }

    fn enclose(&self, nodes: Vec<Node>, is_output: impl Fn(&Value) -> bool) -> Body {
        let outputs =
            nodes.iter().flat_map(|node| &node.results).copied().filter(is_output).collect();
        let mut body = Body { inputs: Vec::new(), nodes, outputs };
        body.inputs = body.captures();
        body.inputs.retain(|&value| self.graph.constant(value).is_none());
        body
    }

    fn partition<'b>(&'b self, body: &'b Body) -> Partition<'b> {
        Partition { method: self.method, graph: self.graph, body }
    }

    /// The call that replaces `body`, unless the partitioner thinks better of it.
    fn delegate(&mut self, body: Body) -> Option<Node> {
        let verdict = match self.partition(&body) {
            partition if self.partitioner.fits(&partition) => self.partitioner.review(&partition),
            _ => Err("it is too large for a delegate call".into()),
        };
        if let Err(reason) = verdict {
            body.nodes.iter().for_each(|node| self.decline(node, reason.clone()));
            return None;
        }
        let op = Op::Delegate(self.first + self.cut.bodies.len());
        let args = body.inputs.iter().copied().map(Arg::Value).collect();
        let call = Node::new(op, args, body.outputs.clone());
        self.cut.bodies.push(body);
        Some(call)
    }
}

fn overwritten(node: &Node) -> Vec<Value> {
    node.bodies.iter().flat_map(written_in).chain(written_by(node)).collect()
}

/// For each node, the earlier ones that must run before it.
fn dependencies(body: &Body, operands: &[Vec<Value>]) -> Vec<Vec<usize>> {
    let producers = producers(body);
    let mut readers: IndexMap<Value, Vec<usize>> = IndexMap::new();
    let of_node = |(at, (node, operands)): (usize, (&Node, &Vec<Value>))| {
        let mut before: Vec<usize> =
            operands.iter().filter_map(|it| producers.get(it)).copied().collect();
        // Whatever reads a tensor must be done before the tensor is overwritten.
        before.extend(overwritten(node).iter().filter_map(|it| readers.swap_remove(it)).flatten());
        operands.iter().for_each(|&operand| readers.entry(operand).or_default().push(at));
        before
    };
    body.nodes.iter().zip(operands).enumerate().map(of_node).collect()
}

fn stages(before: &[Vec<usize>], accepted: &[bool]) -> Vec<usize> {
    let mut stages: Vec<usize> = Vec::with_capacity(before.len());
    for (at, before) in before.iter().enumerate() {
        let through = |&from: &usize| stages[from] + usize::from(accepted[from] && !accepted[at]);
        stages.push(before.iter().map(through).max().unwrap_or(0));
    }
    stages
}

/// The leaders in an order in which they can run, as near as can be to the one that they had.
fn schedule(before: &[Vec<usize>], leaders: &[usize]) -> Vec<usize> {
    let (mut waiting, mut after) = (vec![0_usize; leaders.len()], vec![Vec::new(); leaders.len()]);
    for (before, &leader) in before.iter().zip(leaders) {
        for from in before.iter().map(|&from| leaders[from]).filter(|&from| from != leader) {
            waiting[leader] += 1;
            after[from].push(leader);
        }
    }
    let is_ready = |&at: &usize| leaders[at] == at && waiting[at] == 0;
    let mut ready: BinaryHeap<_> = (0..leaders.len()).filter(is_ready).map(Reverse).collect();
    let mut order = Vec::new();
    while let Some(Reverse(leader)) = ready.pop() {
        order.push(leader);
        for &next in &after[leader] {
            waiting[next] -= 1;
            if waiting[next] == 0 {
                ready.push(Reverse(next));
            }
        }
    }
    order
}
