//! Sessions, and the state that they own.

use unladen_backend_api::ErrorKind;
use unladen_program::model::{Data, Method};

use crate::programs::*;

/// Adds its input to a buffer that starts as `[1, 1]`, and returns that plus the weight `w`.
pub(crate) fn counter(name: &str) -> Method {
    let total = pair(Some((2, 16)), Data::Stored(vector(&[1, 1]).bytes().clone()));
    let values = vec![planned(0), total, pair(None, Data::External("w".into())), planned(16)];
    method(name, values, (&[0], &[3]), vec![call(ACCUMULATE, &[1, 0]), call(ADD, &[1, 2, 3])])
}

#[test]
fn each_session_keeps_its_own_state_until_it_is_reset() {
    let model = model(&[counter("count")]);
    let (mut first, mut second) = (model.session(), model.session());
    assert_eq!(step(&mut first, "count", [1, 2]).unwrap(), [12, 23]);
    assert_eq!(step(&mut second, "count", [0, 0]).unwrap(), [11, 21]);
    assert!(step(&mut first, "count", [-1, 0]).is_err());
    assert_eq!(step(&mut first, "count", [1, 2]).unwrap(), [13, 25]);
    first.reset();
    assert_eq!(step(&mut first, "count", [1, 2]).unwrap(), [12, 23]);
}

#[test]
fn a_method_with_state_needs_a_session() {
    let count = model(&[counter("count")]).method("count").unwrap();
    assert_eq!(count.run([&vector(&[1, 2])]).unwrap_err().kind(), ErrorKind::NeedsSession);
}

#[test]
fn state_is_found_through_another_value_on_the_same_bytes() {
    let values = vec![planned(0), planned(16), planned(32), planned(16)];
    let instructions = vec![call(ADD, &[0, 1, 2]), call(ADD, &[0, 2, 3])];
    let aliased = method("forward", values, (&[0], &[2]), instructions);
    assert!(model(&[aliased]).method("forward").unwrap().keeps_state());
}

#[test]
fn methods_share_buffers_only_when_asked() {
    let larger = Method { arena_sizes: vec![0, 64, 4096], ..counter("decode") };
    let model = model(&[counter("prefill"), larger]);
    let (mut apart, mut shared) = (model.session(), model.session_with_shared_state());
    for _ in 0..2 {
        for (method, alone, together) in
            [("prefill", 12, 12), ("decode", 12, 13), ("prefill", 13, 14)]
        {
            assert_eq!(step(&mut apart, method, [1, 0]).unwrap()[0], alone);
            assert_eq!(step(&mut shared, method, [1, 0]).unwrap()[0], together);
        }
        apart.reset();
        shared.reset();
    }
}

#[test]
fn shared_state_outlives_a_method_that_cannot_be_prepared() {
    let mut broken = counter("broken");
    broken.values[2] = pair(None, Data::External("absent".into()));
    let mut session = model(&[counter("count"), broken]).session_with_shared_state();
    assert_eq!(step(&mut session, "count", [1, 0]).unwrap()[0], 12);
    assert_eq!(
        step(&mut session, "broken", [1, 0]).unwrap_err().missing().unwrap().keys,
        ["absent"]
    );
    assert_eq!(step(&mut session, "count", [1, 0]).unwrap()[0], 13);
}
