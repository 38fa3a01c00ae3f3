//! Replacing some of a model's weights.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use unladen_backend_api::ErrorKind;
use unladen_program::model::{Data, Method};

use crate::programs::*;
use crate::state::counter;

/// Returns its input plus `w` plus `v`, and then `v` itself.
fn two_layers() -> Method {
    let weight = |key: &str| pair(None, Data::External(key.into()));
    let values = vec![planned(0), weight("w"), weight("v"), planned(16), planned(32)];
    method("forward", values, (&[0], &[4, 2]), vec![call(ADD, &[0, 1, 3]), call(ADD, &[3, 2, 4])])
}

#[test]
fn an_overlay_leaves_running_calls_alone_and_shares_the_other_weights() {
    let old = model(&[two_layers()]);
    let done = AtomicBool::new(false);
    let new = thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                let mut session = old.session();
                loop {
                    let is_last = done.load(Ordering::Acquire);
                    assert_eq!(step(&mut session, "forward", [1, 2]).unwrap(), [111, 222]);
                    if is_last {
                        break;
                    }
                }
            });
        }
        let new = old.with_overlay_map(weights("new.ptd", &[("w", &[30, 40])]));
        let result = new.and_then(|new| Ok((step(&mut new.session(), "forward", [1, 2])?, new)));
        done.store(true, Ordering::Release);
        result
    });
    let (result, new) = new.unwrap();
    assert_eq!(result, [131, 242]);
    let addresses = [old, new].map(|model| {
        let mut session = model.session();
        session.run("forward", [&vector(&[0, 0])]).unwrap().get(1).unwrap().bytes().as_ptr()
    });
    assert_eq!(addresses[0], addresses[1]);
}

#[test]
fn an_overlay_that_does_not_fit_is_refused_whole() {
    let old = model(&[two_layers()]);
    for (misfit, words) in
        [(("v", &[1, 2, 3][..]), "`v` in new.ptd is i64[3]"), (("u", &[1, 2]), "[\"u\"]")]
    {
        let error =
            old.with_overlay_map(weights("new.ptd", &[("w", &[0, 0]), misfit])).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::DataMismatch);
        assert!(error.to_string().contains(words), "{error}");
    }
    assert_eq!(step(&mut old.session(), "forward", [1, 2]).unwrap(), [111, 222]);
}

#[test]
fn a_session_takes_its_state_to_an_overlay_but_not_to_another_model() {
    let old = model(&[counter("count")]);
    let new = old.with_overlay_map(weights("new.ptd", &[("w", &[30, 40])])).unwrap();
    for mut session in [old.session(), old.session_with_shared_state()] {
        assert_eq!(step(&mut session, "count", [1, 2]).unwrap(), [12, 23]);
        session.rebind(&new).unwrap();
        assert_eq!(step(&mut session, "count", [1, 2]).unwrap(), [33, 45]);
        assert!(session.rebind(&model(&[counter("count")])).is_err());
        assert_eq!(step(&mut session, "count", [0, 0]).unwrap(), [33, 45]);
    }
}

#[test]
fn the_memory_report_tells_mapped_derived_and_arena_bytes_apart() {
    let model = model(&[two_layers()]);
    let memory = model.memory_use("forward").unwrap();
    assert_eq!(
        (memory.mapped, memory.derived, memory.arenas),
        (model.program().file_len() + 32, 0, 160)
    );
}
