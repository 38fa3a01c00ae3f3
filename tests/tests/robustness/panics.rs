//! A panic in a third party's code is an error, and spoils nothing else.

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::sync::{Arc, Barrier};

use unladen::backend::{
    Args, Backend, Blob, Delegate, DelegateInstance, Derived, FnOperator, InitContext, Parameters,
    Requirements, RunContext,
};
use unladen::{ErrorKind, Module, Result};

use crate::{NESTED, calling, delegating, no_inputs, program, to_bytes};

#[derive(Clone, Copy, Debug)]
enum Stage {
    Init = 1,
    Instantiate,
    Run,
    DerivedCopy,
    Worker,
    Requirements,
}

/// Panics once, at the stage that it is armed for.
#[derive(Clone, Default)]
struct Fuse(Arc<AtomicU8>);

impl Fuse {
    fn arm(&self, stage: Stage) {
        self.0.store(stage as u8, Ordering::SeqCst);
    }

    fn pass(&self, stage: Stage) {
        let is_armed = self.0.compare_exchange(stage as u8, 0, Ordering::SeqCst, Ordering::SeqCst);
        assert!(is_armed.is_err(), "the fuse blew");
    }
}

impl Backend for Fuse {
    fn init(&self, blob: Blob<'_>, context: &InitContext<'_>) -> Result<Arc<dyn Delegate>> {
        self.pass(Stage::Init);
        Ok(Arc::new(Fragile(self.clone(), context.claim(blob.bytes(), "copy", 1).unwrap())))
    }

    fn requirements(&self, _: Blob<'_>, _: &InitContext<'_>, _: &mut Requirements) -> Result<()> {
        self.pass(Stage::Requirements);
        Ok(())
    }
}

struct Fragile(Fuse, Derived);

impl Delegate for Fragile {
    fn writes(&self, _: usize) -> bool {
        false
    }

    fn instantiate(self: Arc<Self>) -> Result<Box<dyn DelegateInstance>> {
        self.0.pass(Stage::Instantiate);
        Ok(Box::new(Instance { delegate: self, is_busy: false }))
    }
}

struct Instance {
    delegate: Arc<Fragile>,
    /// Stays set after a panic, as any half-made change would.
    is_busy: bool,
}

impl DelegateInstance for Instance {
    fn run(&mut self, _: &Args<'_>, context: &mut RunContext<'_>) -> Result<()> {
        assert!(!std::mem::replace(&mut self.is_busy, true), "a broken instance was used again");
        let Fragile(fuse, derived) = &*self.delegate;
        fuse.pass(Stage::Run);
        let copy = derived.get_or_build(|source, copy| {
            fuse.pass(Stage::DerivedCopy);
            copy.copy_from_slice(source);
        })?;
        assert_eq!(copy[..], [7]);
        // Neither task ends before the other begins, so the pool's thread has to be alive.
        let (caller, both) = (std::thread::current().id(), Barrier::new(2));
        context.threads().for_each(2, |_, _| {
            both.wait();
            if std::thread::current().id() != caller {
                fuse.pass(Stage::Worker);
            }
        });
        self.is_busy = false;
        Ok(())
    }
}

#[track_caller]
fn assert_contained<T>(outcome: Result<T>) {
    let error = outcome.err().expect("it should fail");
    assert!(
        error.kind() == ErrorKind::Panic && error.to_string().contains("the fuse blew"),
        "{error}"
    );
}

fn module(fuse: &Fuse, is_nested: bool) -> Module {
    let mut method = delegating("Fuse", vec![7].into(), 1);
    if is_nested {
        method = delegating(NESTED, to_bytes(method), 1);
    }
    Module::builder(program(method)).backend("Fuse", fuse.clone()).threads(2).open().unwrap()
}

#[test]
fn after_a_backend_panics_every_session_and_the_shared_method_work() {
    use Stage::*;
    for stage in [Init, Instantiate, Run, DerivedCopy, Worker] {
        for (is_nested, in_session) in [(false, false), (false, true), (true, false), (true, true)]
        {
            let fuse = Fuse::default();
            let module = module(&fuse, is_nested);
            let (mut session, mut other) = (module.session(), module.session());
            let shared = || module.method("forward")?.run(no_inputs()).map(drop);
            fuse.arm(stage);
            match in_session {
                true => assert_contained(session.run("forward", no_inputs())),
                false => assert_contained(shared()),
            }
            other.run("forward", no_inputs()).unwrap();
            session.run("forward", no_inputs()).unwrap();
            shared().unwrap();
        }
    }
}

#[test]
fn a_panic_while_requirements_are_listed_is_an_error() {
    let fuse = Fuse::default();
    let module = module(&fuse, true);
    fuse.arm(Stage::Requirements);
    assert_contained(module.requirements("forward"));
    assert!(module.requirements("forward").unwrap().backends.contains("Fuse"));
}

#[test]
fn an_operator_that_panics_is_named_and_can_be_called_again() {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    fn fragile(_: &Args<'_>, _: &mut RunContext<'_>) -> Result<()> {
        assert!(HAS_RUN.swap(true, Ordering::Relaxed), "the fuse blew");
        Ok(())
    }
    let builder = Module::builder(program(calling("acme::fragile", Vec::new(), &[])));
    let builder = builder.operator("acme::fragile", FnOperator::new(Parameters::new(), fragile));
    let mut session = builder.open().unwrap().session();
    let error = session.run("forward", no_inputs()).map(drop).unwrap_err();
    assert!(error.to_string().contains("instruction 0 (acme::fragile)"), "{error}");
    assert_contained(Err::<(), _>(error));
    session.run("forward", no_inputs()).unwrap();
}
