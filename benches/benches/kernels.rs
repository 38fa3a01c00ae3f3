//! The float kernels on one thread, for each instruction set. An element is one operation, so
//! Gelem/s reads as GFLOP/s.

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, Throughput};
use unladen_benches::{floats, linear_layer, vector_sets};
use unladen_kernels::attention::{Attention, Batch, Sequence, Strides, Vectors};
use unladen_kernels::conv::{Conv, Geometry, Kind, Operands};
use unladen_kernels::gemm::Values;
use unladen_kernels::simd::Isa;
use unladen_threads::Threads;

fn time(
    criterion: &mut Criterion,
    isa: Isa,
    name: &str,
    operations: usize,
    call: &mut dyn FnMut(),
) {
    let mut group = criterion.benchmark_group(isa.name());
    group.throughput(Throughput::Elements(operations as u64));
    group.bench_function(name, |bencher| bencher.iter(&mut *call));
}

fn products(criterion: &mut Criterion, isa: Isa) {
    for [m, k, n] in [[128, 384, 1536], [32, 576, 1536], [1, 576, 1536]] {
        let name = format!("product {m}x{k}x{n}");
        time(criterion, isa, &name, 2 * m * k * n, &mut linear_layer(isa, [m, k, n]));
    }
}

/// Rates count the operations of the direct method, so Winograd's can pass the limit.
fn convolutions(criterion: &mut Criterion, isa: Isa) {
    let layers = [
        ("first layer", Kind::Nhwc, [224, 7, 2], [1, 3, 64]),
        ("3x3", Kind::Nhwc, [56, 3, 1], [1, 64, 64]),
        ("3x3 of few pixels", Kind::Nhwc, [7, 3, 1], [1, 512, 512]),
        ("strided", Kind::Nhwc, [28, 3, 2], [1, 128, 256]),
        ("grouped", Kind::Nhwc, [28, 3, 1], [32, 8, 8]),
        ("depthwise", Kind::NhwcDepthwise, [56, 3, 1], [144, 1, 1]),
    ];
    for (name, kind, [side, kernel, stride], [groups, group_inputs, group_outputs]) in layers {
        let geometry = Geometry {
            input: [side; 2],
            output: [side / stride; 2],
            kernel: [kernel; 2],
            stride: [stride; 2],
            padding: [kernel / 2; 2],
            groups,
            group_inputs,
            group_outputs,
            ..Geometry::default()
        };
        let (conv, depth) = (Conv::new(geometry, kind), kernel * kernel * group_inputs);
        let input = floats(side * side * groups * group_inputs);
        let operands = Operands::new(input, floats(groups * group_outputs * depth));
        let output = floats((side / stride).pow(2) * groups * group_outputs);
        let (operations, scratch) = (2 * output.len() * depth, floats(conv.scratch_len(1)));
        let call = &mut || conv.run(isa, &Threads::serial(), operands, output, scratch);
        time(criterion, isa, &format!("convolution {name}"), operations, call);
    }
}

fn attention(criterion: &mut Criterion, isa: Isa) {
    let (heads, key_heads, dim, threads) = (9, 3, 64, Threads::serial());
    let sequence = |len: usize, heads: usize| Sequence {
        vectors: Vectors::Float(Values::F32(floats(len * heads * dim))),
        len,
        heads,
        dim,
        strides: Strides { position: heads * dim, head: dim, element: 1 },
    };
    for (queries, keys) in [(128, 128), (1, 1024)] {
        let attention = Attention {
            queries: sequence(queries, heads),
            keys: sequence(keys, key_heads),
            values: sequence(keys, key_heads),
            query_scale: 1.0,
            scale: 0.125,
            masks: [None; 2],
            causal_from: None,
            blind: 0.0,
        };
        let attention = Batch { len: 1, item: &|_| attention };
        let output = floats(queries * heads * dim);
        let scratch = floats(attention.sizes().scratch_len(&threads));
        let (name, operations) = (format!("attention {queries}x{keys}"), 4 * output.len() * keys);
        time(criterion, isa, &name, operations, &mut || {
            attention.run(isa, &threads, output, scratch)
        });
    }
}

fn fork_and_join(criterion: &mut Criterion) {
    let threads = Threads::default();
    criterion.bench_function("fork and join", |bencher| {
        bencher.iter(|| threads.for_each(threads.count(), |index, ()| _ = black_box(index)));
    });
}

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1))
        .sample_size(20)
        .configure_from_args();
    for isa in vector_sets() {
        products(&mut criterion, isa);
        convolutions(&mut criterion, isa);
        attention(&mut criterion, isa);
    }
    fork_and_join(&mut criterion);
}
