//! A call stops when another thread cancels it, and its session goes on.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use unladen::backend::{Args, FnOperator, Parameters, RunContext};
use unladen::export::Route;
use unladen::{CancelToken, ErrorKind, Limits, Module, Program, Result, TensorView};
use unladen_backend_api::internal::{Budget, Scratch};
use unladen_backend_api::{Blob, InitContext};
use unladen_tensor::Access;
use unladen_tensor::store::{Arena, Argument, Storage, Store, Values};
use unladen_tests::{Lowering, Topology};

use crate::*;

#[test]
fn an_endless_loop_is_cancelled_at_any_depth() {
    static TURNS: AtomicUsize = AtomicUsize::new(0);
    fn turn(args: &Args<'_>, _: &mut RunContext<'_>) -> Result<()> {
        TURNS.fetch_add(1, Ordering::Relaxed);
        Ok(args.assign(0, false)?)
    }
    let mut limits = Limits::default();
    limits.instructions = u64::MAX;
    for method in [endless("turn"), delegating(NESTED, to_bytes(endless("turn")), 1)] {
        let builder = Module::builder(program(method)).limits(limits);
        let builder = builder.operator("turn", FnOperator::new(Parameters::new().assign(), turn));
        let (method, token) =
            (builder.open().unwrap().method("forward").unwrap(), CancelToken::new());
        TURNS.store(0, Ordering::Relaxed);
        let error = std::thread::scope(|scope| {
            let call = scope.spawn(|| method.run_cancellable(no_inputs(), &token));
            while TURNS.load(Ordering::Relaxed) < 100 && !call.is_finished() {
                std::thread::sleep(Duration::from_millis(1));
            }
            token.cancel();
            call.join().unwrap().unwrap_err()
        });
        assert_eq!(error.kind(), ErrorKind::Cancelled, "{error}");
    }
}

#[test]
fn a_session_keeps_its_state_and_works_after_a_cancelled_call() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.pte");
    Lowering::Xnn.export(Topology::States.method(6)).write(&path).unwrap();
    let (mut session, token) = (Module::open(&path).unwrap().session(), CancelToken::new());
    let mut call = |token: &CancelToken| {
        let input = TensorView::new(&[0.0_f32; 2], [1, 2]).unwrap();
        let outputs = session.run_cancellable("forward", [input], token);
        outputs.map(|it| it.get(0).unwrap().as_slice::<f32>().unwrap()[0]).map_err(|it| it.kind())
    };
    assert_eq!(call(&token), Ok(3.0));
    token.clone().cancel();
    assert_eq!([call(&token), call(&token)], [Err(ErrorKind::Cancelled); 2]);
    assert_eq!(call(&CancelToken::new()), Ok(6.0));
}

/// The interpreter would see the token first, so this calls the delegate itself.
#[test]
fn a_delegate_looks_at_the_token_between_its_own_steps() {
    let folder = tempfile::tempdir().unwrap();
    let [path, data] = ["model.pte", "model.ptd"].map(|name| folder.path().join(name));
    let export = Lowering::Xnn.export(Topology::Chain.method(2)).weights(Route::rest(&data));
    export.write(&path).unwrap();
    let (program, data) = (Program::open(&path).unwrap(), unladen::data::open(&data).unwrap());
    let (settings, budget) = (unladen::Settings::new(unladen::stock_registry()), Budget::default());
    let blob = Blob::new(&program.methods()[0].delegates[0].blob, &[]);
    let context = InitContext::new(&settings, &*data, &budget, "forward");
    let delegate = settings.registry.backend("XnnpackBackend").unwrap().init(blob, &context);
    let mut instance = delegate.unwrap().instantiate().unwrap();

    let (mut values, layout) = (Values::default(), Layout::new(ScalarType::F32, [1, 2]).unwrap());
    let arguments = [(0, Access::Read), (64, Access::Read), (128, Access::Write)].map(|it| {
        let value = values.push_tensor(layout, false, Storage::Arena { arena: 0, offset: it.0 });
        Argument { value, access: it.1 }
    });
    let mut store = Store::new(values.into(), vec![Arena::new(192).unwrap()]);
    let (threads, mut scratch) = (unladen::Threads::serial(), Scratch::default());
    let mut call = |token| {
        let context = RunContext::new(&threads, &mut scratch, &settings.limits);
        let args = store.args(&arguments).unwrap();
        instance.run(&args, &mut context.with_cancel_token(token)).map_err(|error| error.kind())
    };
    let token = CancelToken::new();
    token.cancel();
    assert_eq!([call(Some(&token)), call(None)], [Err(ErrorKind::Cancelled), Ok(())]);
}
