//! The list of all operators.
//!
//! # Adding an operator
//!
//! Write a function of a `Call`, and add a row to the `OPERATORS` of its file. The function checks
//! its arguments, gives each output its shape, and computes on row-major slices of `i64`, `f32`,
//! `f64` or complex `f64`. The `Call` borrows those where it can, and otherwise converts from and
//! to any dtype and dim order.
//!
//! To let it fuse with its neighbours, also write a function in `lift`, and name that in the row.

use unladen_backend_api::internal::{Gain, Lift, LiftCall};
use unladen_backend_api::{
    Args, InitContext, Kernel, Lookup, Operator, OperatorCall, Parameters, Registry, Result,
    RunContext,
};
use unladen_engine::{Engine, Options};
use unladen_kernels::simd::Isa;

use crate::lift::{Lifter, Lifting};
use crate::support::Call;
use crate::{
    convolution, elementwise, factory, image, index, linear, llm, norm, prim, quantized, reduce,
    shape,
};

/// Every table of operators, under its heading in the documentation.
const FAMILIES: &[(&str, &[Row])] = &[
    ("Functions of one element", elementwise::unary::OPERATORS),
    ("Activations", elementwise::activation::OPERATORS),
    ("Arithmetic", elementwise::arithmetic::OPERATORS),
    ("Comparison and selection", elementwise::compare::OPERATORS),
    ("Logic and bits", elementwise::logic::OPERATORS),
    ("Sums and moments", reduce::sum::OPERATORS),
    ("Extrema and searches", reduce::order::OPERATORS),
    ("Softmax", reduce::softmax::OPERATORS),
    ("Normalisation", norm::OPERATORS),
    ("Matrix products", linear::product::OPERATORS),
    ("Distances", linear::distance::OPERATORS),
    ("Fourier transforms", linear::fourier::OPERATORS),
    ("Convolution", convolution::OPERATORS),
    ("Pooling", image::pool::OPERATORS),
    ("Resizing", image::resize::OPERATORS),
    ("Sampling", image::sample::OPERATORS),
    ("Copies and casts", shape::copy::OPERATORS),
    ("Copies of views", shape::views::OPERATORS),
    ("Joining and splitting", shape::join::OPERATORS),
    ("Padding and rearranging", shape::rearrange::OPERATORS),
    ("Gathering and scattering", index::gather::OPERATORS),
    ("Advanced indexing", index::advanced::OPERATORS),
    ("Masks and counts", index::mask::OPERATORS),
    ("New tensors", factory::OPERATORS),
    ("Sizes, numbers and loops", prim::OPERATORS),
    ("Language models", llm::OPERATORS),
    ("Quantization", quantized::OPERATORS),
];

/// Adds every stock operator to `registry`, with the engine that fuses them.
pub fn register(registry: &mut Registry) {
    registry.set_compiler(Engine);
    for row in rows() {
        registry.add_operator(row.name, Stock(row));
    }
}

pub(crate) fn rows() -> impl Iterator<Item = &'static Row> {
    FAMILIES.iter().flat_map(|family| family.1)
}

#[derive(Clone, Copy)]
enum Body {
    Staged(fn(&Call<'_>) -> Result<()>),
    Plain(fn(&Args<'_>, &mut RunContext<'_>) -> Result<()>),
}

/// One operator.
pub(crate) struct Row {
    pub(crate) name: &'static str,
    pub(crate) parameters: Parameters,
    /// Whether the one output is a list of tensors.
    pub(crate) writes_list: bool,
    lookup: Option<Lookup>,
    lifting: Option<(Lifting, Gain)>,
    body: Body,
}

impl Row {
    pub(crate) const fn new(
        name: &'static str,
        parameters: Parameters,
        run: fn(&Call<'_>) -> Result<()>,
    ) -> Self {
        Self {
            name,
            parameters,
            writes_list: false,
            lookup: None,
            lifting: None,
            body: Body::Staged(run),
        }
    }

    /// The usual form: `inputs` parameters that are read, and then one output.
    pub(crate) const fn out(
        name: &'static str,
        inputs: usize,
        run: fn(&Call<'_>) -> Result<()>,
    ) -> Self {
        Self::new(name, Parameters::out(inputs), run)
    }

    /// An operator that needs none of a [`Call`]'s conversions.
    pub(crate) const fn plain(
        name: &'static str,
        parameters: Parameters,
        run: fn(&Args<'_>, &mut RunContext<'_>) -> Result<()>,
    ) -> Self {
        Self {
            name,
            parameters,
            writes_list: false,
            lookup: None,
            lifting: None,
            body: Body::Plain(run),
        }
    }

    pub(crate) const fn writing_list(self) -> Self {
        Self { writes_list: true, ..self }
    }

    /// It reads only those rows of its first `tables` arguments that the argument `indices` lists.
    pub(crate) const fn looking_up(self, tables: usize, indices: usize) -> Self {
        Self { lookup: Some(Lookup::new(tables, indices)), ..self }
    }

    /// It can be a part of the engine's graph.
    pub(crate) const fn lifted(self, lifting: Lifting) -> Self {
        Self { lifting: Some((lifting, Gain::WithNeighbours)), ..self }
    }

    /// The same, and there it only changes how its readers see its input.
    pub(crate) const fn lifted_as_view(self, lifting: Lifting) -> Self {
        Self { lifting: Some((lifting, Gain::WithReaders)), ..self }
    }

    pub(crate) fn run(
        &self,
        isa: Isa,
        args: &Args<'_>,
        context: &mut RunContext<'_>,
    ) -> Result<()> {
        match self.body {
            Body::Staged(run) => Call::run(isa, args, context, run),
            Body::Plain(run) => run(args, context),
        }
    }
}

struct Stock(&'static Row);

impl Operator for Stock {
    fn parameters(&self) -> Parameters {
        self.0.parameters
    }

    fn prepare(&self, _: &OperatorCall<'_>, context: &InitContext<'_>) -> Result<Box<dyn Kernel>> {
        Ok(Box::new(Prepared { row: self.0, isa: Options::read(context)?.isa }))
    }

    fn lift(&self, call: &LiftCall<'_>, context: &InitContext<'_>) -> Option<Lift> {
        let (lifting, gain) = self.0.lifting?;
        Lifter::lift(lifting, gain, call, context)
    }

    fn lookup(&self) -> Option<Lookup> {
        self.0.lookup
    }
}

struct Prepared {
    row: &'static Row,
    isa: Isa,
}

impl Kernel for Prepared {
    fn run(&self, args: &Args<'_>, context: &mut RunContext<'_>) -> Result<()> {
        self.row.run(self.isa, args, context)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use expect_test::expect_file;

    use super::*;

    #[test]
    fn no_name_is_taken_twice() {
        let mut registry = Registry::new();
        register(&mut registry);
        assert_eq!(registry.operator_names().len(), rows().count());
    }

    /// Such as `` `add.{out,Scalar_out}` ``, for each operator of a family.
    fn listing(family: &[Row]) -> String {
        let mut overloads = BTreeMap::<_, Vec<_>>::new();
        for row in family {
            let name = row.name.trim_start_matches("aten::");
            let (name, overload) = name.split_at(name.find('.').map_or(name.len(), |dot| dot + 1));
            overloads.entry(name).or_default().push(overload);
        }
        let entries = overloads.iter().map(|(name, overloads)| match overloads[..] {
            [only] => format!("`{name}{only}`"),
            _ => format!("`{name}{{{}}}`", overloads.join(",")),
        });
        entries.collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn the_manual_lists_every_operator() {
        const HEADING: &str = "## All operators\n";
        let page = expect_file!["../../../docs/operators.md"];
        let text = page.data();
        let (prose, _) = text.split_once(HEADING).expect("the page has a list");
        let table: String = FAMILIES
            .iter()
            .map(|(title, family)| format!("| {title} | {} |\n", listing(family)))
            .collect();
        page.assert_eq(&format!(
            "{prose}{HEADING}\nThere are {}. A name without a namespace is in `aten`.\n\n\
             | Family | Operators |\n|---|---|\n{table}",
            rows().count()
        ));
    }
}
