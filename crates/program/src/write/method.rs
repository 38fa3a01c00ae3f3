//! Writes one method.

use std::io;

use flatbuffers::WIPOffset;
use unladen_schema::program as wire;

use super::{Encoder, narrow};
use crate::model::{Delegate, Instruction, Method};

impl<'a> Encoder<'a> {
    pub(super) fn method(&mut self, method: &'a Method) -> io::Result<WIPOffset<wire::Method<'a>>> {
        let chain = wire::ChainArgs {
            inputs: Some(self.numbers::<i32>(&method.inputs)?),
            outputs: Some(self.numbers::<i32>(&method.outputs)?),
            instructions: Some(self.tables(&method.instructions, Self::instruction)?),
        };
        let (inputs, outputs) = (chain.inputs, chain.outputs);
        let chain = wire::Chain::create(&mut self.builder, &chain);
        let nesting = method.nesting.as_ref().map(|specs| {
            let [inputs, outputs] =
                specs.each_ref().map(|spec| Some(self.builder.create_string(spec)));
            wire::Nesting::create(&mut self.builder, &wire::NestingArgs { inputs, outputs })
        });
        let operators = self.tables(&method.operators, |encoder, operator| {
            let name = Some(encoder.builder.create_string(&operator.name));
            let overload = Some(encoder.builder.create_string(&operator.overload));
            Ok(wire::Operator::create(&mut encoder.builder, &wire::OperatorArgs { name, overload }))
        })?;
        let arena_sizes =
            if method.arena_sizes.is_empty() { &[0][..] } else { &method.arena_sizes };
        let args = wire::MethodArgs {
            name: Some(self.builder.create_string(&method.name)),
            nesting,
            values: Some(self.tables(&method.values, Self::value)?),
            inputs,
            outputs,
            chains: Some(self.builder.create_vector(&[chain])),
            operators: Some(operators),
            delegates: Some(self.tables(&method.delegates, Self::delegate)?),
            arena_sizes: Some(self.longs(arena_sizes)?),
            arena_devices: None,
        };
        Ok(wire::Method::create(&mut self.builder, &args))
    }

    fn delegate(&mut self, delegate: &'a Delegate) -> io::Result<WIPOffset<wire::Delegate<'a>>> {
        let compile_specs = self.tables(&delegate.compile_specs, |encoder, (key, value)| {
            let key = Some(encoder.builder.create_string(key));
            let args =
                wire::CompileSpecArgs { key, value: Some(encoder.builder.create_vector(value)) };
            Ok(wire::CompileSpec::create(&mut encoder.builder, &args))
        })?;
        let index = self.storage.segment(&delegate.blob);
        let blob = wire::BlobReferenceArgs { home: wire::BlobHome::Segment, index };
        let args = wire::DelegateArgs {
            backend: Some(self.builder.create_string(&delegate.backend)),
            blob: Some(wire::BlobReference::create(&mut self.builder, &blob)),
            compile_specs: Some(compile_specs),
        };
        Ok(wire::Delegate::create(&mut self.builder, &args))
    }

    fn instruction(&mut self, step: &Instruction) -> io::Result<WIPOffset<wire::Instruction<'a>>> {
        use wire::InstructionKind as Kind;
        let (kind_type, kind) = match *step {
            Instruction::Kernel { operator, ref args } => {
                let args = Some(self.numbers::<i32>(args)?);
                let call = wire::KernelCallArgs { operator: narrow(operator)?, args };
                (
                    Kind::KernelCall,
                    wire::KernelCall::create(&mut self.builder, &call).as_union_value(),
                )
            }
            Instruction::Delegate { delegate, ref args, ref scratch } => {
                let ranges = (!scratch.is_empty()).then(|| {
                    self.tables(scratch, |encoder, &(slot, len)| {
                        let args =
                            wire::ScratchArgs { slot: Some(encoder.slot(slot)?), size: len as u64 };
                        Ok(wire::Scratch::create(&mut encoder.builder, &args))
                    })
                });
                let call = wire::DelegateCallArgs {
                    delegate: narrow(delegate)?,
                    args: Some(self.numbers::<i32>(args)?),
                    scratch: ranges.transpose()?,
                };
                let call = wire::DelegateCall::create(&mut self.builder, &call);
                (Kind::DelegateCall, call.as_union_value())
            }
            Instruction::Move { source, target } => {
                let args = wire::MoveArgs { source: narrow(source)?, target: narrow(target)? };
                (Kind::Move, wire::Move::create(&mut self.builder, &args).as_union_value())
            }
            Instruction::JumpIfFalse { condition, target } => {
                let (condition, target) = (narrow(condition)?, narrow(target)?);
                let args = wire::JumpIfFalseArgs { condition, target };
                (
                    Kind::JumpIfFalse,
                    wire::JumpIfFalse::create(&mut self.builder, &args).as_union_value(),
                )
            }
            Instruction::Free { value } => {
                let args = wire::FreeArgs { value: narrow(value)? };
                (Kind::Free, wire::Free::create(&mut self.builder, &args).as_union_value())
            }
        };
        let args = wire::InstructionArgs { kind_type, kind: Some(kind) };
        Ok(wire::Instruction::create(&mut self.builder, &args))
    }
}
