//! Groups the nodes that a backend accepts into partitions, and replaces each by a delegate call.
//!
//! A node's *stage* is the largest number of times that a path to it leaves the accepted nodes.
//! The accepted nodes of one stage are one partition. No path leaves a partition and returns, and
//! some path runs through a declined node between any stage and the next, so there could be no
//! fewer. It all takes one pass over the edges. A partition that is too large for its backend is
//! halved in the order of its nodes, so that paths lead only from the first half to the second.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};

use indexmap::{IndexMap, IndexSet};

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
        let producers = producers(body);
        let before = dependencies(body, &operands, &producers);
        let nodes = body.nodes.iter().zip(&operands);
        let accepted: Vec<bool> =
            nodes.map(|(node, operands)| self.offer(node, operands)).collect();
        let stages = stages(&before, &accepted);

        let mut groups: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for at in (0..body.nodes.len()).filter(|&at| accepted[at]) {
            groups.entry(stages[at]).or_default().push(at);
        }
        // A value that is read outside its group counts as read after every node.
        let mut last_readers: HashMap<Value, usize> =
            body.outputs.iter().chain(kept).map(|&value| (value, usize::MAX)).collect();
        let in_one_group =
            |a: usize, b: usize| accepted[a] && accepted[b] && stages[a] == stages[b];
        for (at, operands) in operands.iter().enumerate() {
            for (&operand, &from) in operands.iter().filter_map(|it| producers.get_key_value(it)) {
                let last = last_readers.entry(operand).or_default();
                *last = if in_one_group(from, at) { at.max(*last) } else { usize::MAX };
            }
        }
        let graph = self.graph;
        let enclose = |members: &[usize], nodes: Vec<Node>| {
            let is_member = |&at: &usize| at >= members[0] && in_one_group(at, members[0]);
            let is_input = |it: &Value| {
                graph.constant(*it).is_none() && !producers.get(it).is_some_and(is_member)
            };
            let reads = members.iter().flat_map(|&at| &operands[at]).copied();
            let inputs = IndexSet::<Value>::from_iter(reads.filter(is_input)).into_iter().collect();
            let is_output = |it: &Value| last_readers.get(it) > members.last();
            let results = nodes.iter().flat_map(|node| &node.results).copied();
            Body { inputs, outputs: results.filter(is_output).collect(), nodes }
        };

        // A partition is known by its first node, and any other node by itself.
        let mut leaders: Vec<usize> = (0..body.nodes.len()).collect();
        let mut calls = HashMap::new();
        let copies = |members: &[usize]| members.iter().map(|&at| body.nodes[at].clone()).collect();
        for group in groups.values() {
            let mut pending = vec![(&group[..], copies(group))];
            while let Some((members, nodes)) = pending.pop() {
                let mut part = enclose(members, nodes);
                if members.len() > 1 && !self.partitioner.fits(&self.partition(&part)) {
                    let (first, second) = members.split_at(members.len() / 2);
                    let later = part.nodes.split_off(first.len());
                    part.nodes.shrink_to_fit();
                    pending.extend([(second, later), (first, part.nodes)]);
                } else if let Some(call) = self.delegate(part) {
                    members.iter().for_each(|&at| leaders[at] = members[0]);
                    calls.insert(members[0], call);
                }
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
        let nested = || node.bodies.iter().flat_map(Body::all_nodes).chain([node]);
        let is_scalar = |&value: &Value| self.graph.tensor(value).is_none();
        let verdict = if nested().any(|node| matches!(node.op, Op::Delegate(_))) {
            return false;
        } else if nested().any(|node| node.op == Op::Assert) {
            Err("only the interpreter checks assertions".into())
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
fn dependencies(
    body: &Body,
    operands: &[Vec<Value>],
    producers: &HashMap<Value, usize>,
) -> Vec<Vec<usize>> {
    let written = written_in(body);
    let mut readers: IndexMap<Value, Vec<usize>> = IndexMap::new();
    let of_node = |(at, (node, operands)): (usize, (&Node, &Vec<Value>))| {
        let mut before: Vec<usize> =
            operands.iter().filter_map(|it| producers.get(it)).copied().collect();
        // Whatever reads a tensor must be done before the tensor is overwritten.
        before.extend(overwritten(node).iter().filter_map(|it| readers.swap_remove(it)).flatten());
        for &operand in operands.iter().filter(|it| written.contains(it)) {
            readers.entry(operand).or_default().push(at);
        }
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
