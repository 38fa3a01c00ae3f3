//! A program with each of its blobs opened as far as its backend allows.

use std::collections::BTreeSet;

use unladen_backend_api::internal::{Budget, contain_panic};
use unladen_backend_api::{
    Blob, BlobGraph, Contents, ErrorKind, Limit, Registry, Result, Settings,
};
use unladen_program::Program;
use unladen_program::model::{Delegate, Instruction, Method, Operator};
use unladen_runtime::open_program;
use unladen_tensor::Source;

pub(crate) struct Tree {
    pub(crate) program: Program,
    /// For each method, one for each delegate.
    blobs: Vec<Vec<Opened>>,
}

pub(crate) enum Opened {
    Opaque,
    Nested(Box<Tree>),
    Graph(Box<dyn BlobGraph>),
}

impl Tree {
    pub(crate) fn open(program: Program, settings: &Settings) -> Result<Self> {
        let name = program.name().to_owned();
        let mut opener =
            Opener { settings, budget: Budget::new(program.file_len()), blob_count: 0 };
        opener.tree(program, 0).map_err(|error| error.within(name))
    }

    /// Each method, with a blob for each of its delegates.
    pub(crate) fn methods(&self) -> impl Iterator<Item = (&Method, &[Opened])> {
        self.program.methods().iter().zip(self.blobs.iter().map(Vec::as_slice))
    }

    /// The ids of the backends whose blobs could not be opened, once for each blob.
    pub(crate) fn opaque_backends(&self) -> Vec<&str> {
        let delegates =
            self.methods().flat_map(|(method, blobs)| method.delegates.iter().zip(blobs));
        let ids = delegates.flat_map(|(delegate, blob)| match blob {
            Opened::Opaque => vec![delegate.backend.as_str()],
            Opened::Nested(tree) => tree.opaque_backends(),
            Opened::Graph(_) => Vec::new(),
        });
        ids.collect()
    }
}

impl Opened {
    /// The name of each operation, as far as they are known.
    pub(crate) fn operations(&self) -> Vec<String> {
        let of_method = |(method, blobs): (&Method, &[Self])| {
            // A blob counts once however often it is called, which bounds the length.
            let own = method.instructions.iter().filter_map(|instruction| match *instruction {
                Instruction::Kernel { operator, .. } => {
                    Some(method.operators[operator].full_name())
                }
                _ => None,
            });
            Vec::from_iter(own.chain(blobs.iter().flat_map(Self::operations)))
        };
        match self {
            Self::Opaque => Vec::new(),
            Self::Nested(tree) => tree.methods().flat_map(of_method).collect(),
            Self::Graph(graph) => graph.operations(),
        }
    }

    /// Whether the argument at `position` of `count` is an output. Of an opaque blob only the last
    /// is known to be.
    pub(crate) fn writes(&self, position: usize, count: usize) -> bool {
        match self {
            Self::Opaque => position + 1 == count,
            Self::Nested(tree) => tree.methods().any(|(method, _)| position >= method.inputs.len()),
            Self::Graph(graph) => graph.writes(position),
        }
    }
}

/// The operators and backends that a method needs, those of its nested programs included.
#[derive(Default)]
pub(crate) struct Code {
    pub(crate) operators: BTreeSet<String>,
    pub(crate) backends: BTreeSet<String>,
}

impl Code {
    pub(crate) fn of(method: &Method, blobs: &[Opened]) -> Self {
        let mut code = Self::default();
        code.add(method, blobs);
        code
    }

    fn add(&mut self, method: &Method, blobs: &[Opened]) {
        self.operators.extend(method.operators.iter().map(Operator::full_name));
        self.backends.extend(method.delegates.iter().map(|delegate| delegate.backend.clone()));
        for blob in blobs {
            if let Opened::Nested(tree) = blob {
                tree.methods().for_each(|(method, blobs)| self.add(method, blobs));
            }
        }
    }

    pub(crate) fn missing_from(&self, registry: &Registry) -> Self {
        let operators = self.operators.iter().filter(|name| registry.operator(name).is_none());
        let backends = self.backends.iter().filter(|id| registry.backend(id).is_none());
        Self { operators: operators.cloned().collect(), backends: backends.cloned().collect() }
    }
}

/// How messages name a method. `outer` names the delegate that it is nested in, or is empty.
pub(crate) fn method_site(outer: &str, method: &Method) -> String {
    let separator = if outer.is_empty() { "" } else { ", " };
    format!("{outer}{separator}method {:?}", method.name)
}

/// How messages name a delegate of the method at `site`.
pub(crate) fn delegate_site(site: &str, index: usize) -> String {
    format!("{site}, delegate {index}")
}

struct Opener<'a> {
    settings: &'a Settings,
    budget: Budget,
    blob_count: usize,
}

impl Opener<'_> {
    fn tree(&mut self, program: Program, depth: usize) -> Result<Tree> {
        let mut blobs = Vec::new();
        for method in program.methods() {
            let opened = method.delegates.iter().enumerate().map(|(index, delegate)| {
                let opened = self.blob(delegate, depth);
                opened.map_err(|error| error.within(delegate_site(&method_site("", method), index)))
            });
            blobs.push(opened.collect::<Result<_>>()?);
        }
        Ok(Tree { program, blobs })
    }

    fn blob(&mut self, delegate: &Delegate, depth: usize) -> Result<Opened> {
        let limits = &self.settings.limits;
        self.blob_count += 1;
        limits.check(Limit::Tables, self.blob_count, "blobs")?;
        let Some(backend) = self.settings.registry.backend(&delegate.backend) else {
            return Ok(Opened::Opaque);
        };
        let blob = Blob::new(&delegate.blob, &delegate.compile_specs);
        let contents = contain_panic(|| {
            self.budget.count_blob(backend, blob, limits)?;
            backend.contents(blob, limits)
        });
        match contents {
            Ok(Contents::Graph(graph)) => Ok(Opened::Graph(graph)),
            Ok(Contents::Program) => {
                limits.check(Limit::Nesting, depth + 1, "levels of nested programs")?;
                let source = Source::from(delegate.blob.clone()).named("the nested program");
                // The outermost program's checksums cover it.
                let source = source.limits(*limits).lenient(true);
                Ok(Opened::Nested(Box::new(self.tree(open_program(source)?, depth + 1)?)))
            }
            // A blob from a newer exporter cannot run here, but it can be carried over.
            Err(error) if error.kind() != ErrorKind::Unsupported => Err(error),
            _ => Ok(Opened::Opaque),
        }
    }
}
