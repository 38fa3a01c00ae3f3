//! Threads that load, run, rebind and drop at once, while the files are replaced under them.

use std::sync::{Arc, Mutex};

use unladen::data::MemoryMap;
use unladen::export::Route;
use unladen::{Module, Tensor, TensorView, Threads};
use unladen_tests::{Lowering, Topology};

const LAYERS: usize = 8;

/// Weights with which the first layer adds `step` and not one.
fn overlay(step: f32) -> Arc<MemoryMap> {
    let mut map = MemoryMap::default();
    map.insert_tensor("step0", Tensor::new(vec![step, 0.0], [1, 2]).unwrap());
    Arc::new(map)
}

#[test]
fn every_call_sees_the_weights_that_it_was_given() {
    let folder = tempfile::tempdir().unwrap();
    let [program, data] = ["model.pte", "model.ptd"].map(|name| folder.path().join(name));
    let export = || {
        let export = Lowering::XnnThenNested.export(Topology::Broken.method(2 * LAYERS));
        export.swappable(true).weights(Route::rest(&data)).write(&program).unwrap();
    };
    export();
    let threads = Threads::new(3);
    let load = || Module::builder(&program).data(&data).threads(threads.clone()).open().unwrap();
    // The module that all share, which each thread now and then replaces and so drops.
    let current = Mutex::new(load());
    let input = || [TensorView::new(&[0.0_f32; 2], [1, 2]).unwrap()];

    let work = |worker: usize| {
        for round in 0..40 {
            let (base, step) = (current.lock().unwrap().clone(), (100 * worker + round) as f32);
            let (mut session, method) = (base.session(), base.method("forward").unwrap());
            let changed = base.with_overlay_map(overlay(step)).unwrap();
            drop(base);
            if round % 4 == worker {
                *current.lock().unwrap() = load();
            }
            for expected in [LAYERS as f32, (LAYERS - 1) as f32 + step] {
                let outputs = session.run("forward", input()).unwrap();
                assert_eq!(outputs.get(0).unwrap().as_slice::<f32>().unwrap()[0], expected);
                session.rebind(&changed).unwrap();
            }
            drop((session, changed));
            assert_eq!(
                method.run(input()).unwrap()[0].as_slice::<f32>().unwrap()[0],
                LAYERS as f32
            );
        }
    };
    std::thread::scope(|scope| {
        for worker in 0..4 {
            scope.spawn(move || work(worker));
        }
        // Windows does not let a mapped file be replaced.
        if cfg!(unix) {
            (0..5).for_each(|_| export());
        }
    });
}
