//! Branches and loops, as jumps within one chain of instructions.
//!
//! Results are copied into slots of their own, where ExecuTorch's exporter moves them. A tensor
//! then has one home for good, which keeps lifetimes plain intervals.

use unladen_program::model::Instruction;
use unladen_tensor::Scalar;

use super::nodes::refusal;
use super::values::bounds;
use super::{Emitter, Id};
use crate::Result;
use crate::graph::{Arg, Body, Node};

impl Emitter<'_> {
    pub(super) fn emit_cond(&mut self, node: &Node) -> Result<()> {
        let ([condition], [yes, no]) = (&node.args[..], &node.bodies[..]) else {
            return Err(refusal(node, "it needs a condition and two branches").into());
        };
        let (condition, results) = (self.argument(condition)?, self.define_all(&node.results)?);
        let skip_yes = self.jump_unless(condition, 0);
        self.emit_branch(yes, &results)?;
        let never = self.literal(Scalar::Bool(false));
        let skip_no = self.jump_unless(never, 0);
        self.land(skip_yes);
        self.emit_branch(no, &results)?;
        self.land(skip_no);
        Ok(())
    }

    fn emit_branch(&mut self, body: &Body, results: &[Id]) -> Result<()> {
        self.emit_nodes(body)?;
        for (output, &result) in self.all_ids(&body.outputs)?.into_iter().zip(results) {
            self.copy(output, result);
        }
        Ok(())
    }

    pub(super) fn emit_scan(&mut self, node: &Node) -> Result<()> {
        let ([Arg::Tensors(initial), Arg::Tensors(sequences)], [step]) =
            (&node.args[..], &node.bodies[..])
        else {
            return Err(refusal(node, "it needs carries, sequences and one body").into());
        };
        let (sequences, inputs) = (self.all_ids(sequences)?, self.define_all(&step.inputs)?);
        let (carries, rows) = inputs.split_at(initial.len());
        for (initial, &carry) in self.all_ids(initial)?.into_iter().zip(carries) {
            self.copy(initial, carry);
        }
        let mut stacks = Vec::new();
        for ty in node.results[carries.len()..].iter().filter_map(|&it| self.graph.tensor(it)) {
            // A stack grows by a row in each step, and must keep its rows from one to the next.
            let stack = self.planned(bounds(ty)?.0, true);
            self.keep_alive(stack, self.now());
            stacks.push(stack);
        }
        self.ids.extend(node.results.iter().copied().zip(carries.iter().chain(&stacks).copied()));

        let [zero, one] = [0, 1].map(|number| self.literal(Scalar::Int(number)));
        let [steps, index] = [Scalar::Int(0); 2].map(|initial| self.variable(initial));
        self.call("aten::sym_size", "int", vec![sequences[0], zero, steps]);
        self.call("executorch_prim::add", "Scalar", vec![zero, zero, index]);

        let (start, start_time) = (self.method.instructions.len(), self.now());
        for (&sequence, &row) in sequences.iter().zip(rows) {
            self.call("aten::select_copy", "int_out", vec![sequence, zero, index, row, row]);
        }
        self.emit_nodes(step)?;
        let outputs = self.all_ids(&step.outputs)?;
        for (&stack, &row) in stacks.iter().zip(&outputs[carries.len()..]) {
            self.call("executorch_prim::et_copy_index", "tensor", vec![stack, row, index]);
        }
        let mut next: Vec<_> = carries.iter().copied().zip(outputs).collect();
        self.prepare_assignment(&mut next);
        next.into_iter().for_each(|(carry, next)| self.copy(next, carry));

        let done = self.variable(Scalar::Bool(false));
        self.call("executorch_prim::add", "Scalar", vec![index, one, index]);
        self.call("executorch_prim::eq", "Scalar", vec![index, steps, done]);
        self.jump_unless(done, start);

        // What one step uses of the world outside the loop, the next step uses too.
        let end = self.now();
        for life in self.slots.iter_mut().map(|slot| &mut slot.life) {
            if life.start < start_time && start_time < life.end {
                life.end = end;
            }
        }
        Ok(())
    }

    /// Adds a jump and returns its position.
    pub(super) fn jump_unless(&mut self, condition: Id, target: usize) -> usize {
        self.push(Instruction::JumpIfFalse { condition, target }, &[condition]);
        self.method.instructions.len() - 1
    }

    /// Points the jump at `position` to the next instruction.
    pub(super) fn land(&mut self, position: usize) {
        let next = self.method.instructions.len();
        if let Instruction::JumpIfFalse { target, .. } = &mut self.method.instructions[position] {
            *target = next;
        }
    }
}
