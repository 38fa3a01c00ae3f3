//! Writes programs and weight files, from a `.pt2` archive or from a graph that is built in Rust.
//!
//! ```
//! use unladen::export::graph::Builder;
//! use unladen::export::{Constant, Export, Route, XnnPartitioner};
//! use unladen::{Module, ScalarType, TensorView};
//!
//! let b = Builder::new();
//! let x = b.input("x", ScalarType::F32, [1, 2])?;
//! let weight = Constant::from_slice(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2])?.named("weight")?;
//! b.output("y", b.linear(x, b.constant(weight), None)?);
//!
//! let folder = tempfile::tempdir()?;
//! let [program, data] = ["model.pte", "model.ptd"].map(|name| folder.path().join(name));
//! Export::new(b.finish("forward")?)
//!     .partitioner(XnnPartitioner::default())
//!     .weights(Route::rest(&data))
//!     .write(&program)?;
//!
//! let module = Module::builder(&program).data(&data).open()?;
//! let outputs = module.method("forward")?.run([TensorView::new(&[1.0_f32, 10.0], [1, 2])?])?;
//! assert_eq!(outputs[0].as_slice::<f32>()?, [21.0, 43.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub use unladen_backend_executor::ExecutorPartitioner;
pub use unladen_backend_xnn::XnnPartitioner;
pub use unladen_exporter::*;
